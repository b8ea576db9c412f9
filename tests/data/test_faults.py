"""Untidy files give the clean file's result; wrong and hostile ones give one clear error."""

import base64
import io
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from ginrl.data import OfflineDataset, ReplayBuffer, Spaces, UserError, save_trajectory
from ginrl.data.datasets.inspection import describe

from . import builders as b
from .builders import CHOICE, TORQUE, VECTOR, assert_same, batch, opened

UNTIDY = {
    "float64": lambda a: {key: a[key].astype(np.float64) for key in ("observations", "rewards")},
    "big-endian": lambda a: {key: value.astype(">f4") for key, value in a.items()},
    "column-major": lambda a: {"observations": np.asfortranarray(a["observations"])},
    "float flags": lambda a: {key: a[key].astype(np.float32) for key in ("terminals", "timeouts")},
    "columns": lambda a: {key: a[key][:, None] for key in ("rewards", "terminals", "timeouts", "actions")},
    "float choices": lambda a: {"actions": a["actions"].astype(np.float32)},
    "one-hot": lambda a: {"actions": np.eye(3)[a["actions"]]},
    "one-hot bools": lambda a: {"actions": np.eye(3, dtype=bool)[a["actions"]]},
}


@pytest.mark.parametrize("write", [b.write_hdf5, b.write_npz])
@pytest.mark.parametrize("change", UNTIDY)
def test_untidy_arrays_and_names(tmp_path, write, change):
    arrays = b.flat(b.episodes())
    untidy = write(tmp_path / f"mes données [1].{write.__name__[6:].upper()}", arrays | UNTIDY[change](arrays))
    assert_same(batch(opened(untidy)), batch(opened(b.write_hdf5(tmp_path / "clean.h5", arrays))))


def with_actions(folder, actions):
    arrays = b.flat([b.episode(len(actions))]) | {"actions": np.array(actions)}
    return b.write_hdf5(folder / "a.h5", arrays)


def torques(path, **bindings):
    return b.held(opened(path, TORQUE, **bindings))[0].actions.ravel().tolist()


def test_rounding_error_is_clipped_and_more_is_refused(tmp_path):
    assert torques(with_actions(tmp_path, [-2.0001, 0.5, 2])) == [-2, 0.5, 2]
    path = with_actions(tmp_path, [-8.0, 2.0, 4.0])
    with pytest.raises(UserError, match=r"a\.h5.*\[-8\] to \[4\].*\[-2\] to \[2\].*action_range.*clip_actions"):
        torques(path)
    assert torques(path, clip_actions=True) == [-2, 2, 2]
    assert torques(path, action_range=(-8, 8)) == [-2, 0.5, 1]
    assert torques(path, action_range=([-4], [4]), clip_actions=True) == [-2, 1, 2]
    for wrong in [(8, -8), ([-8, -8], [8, 8]), (-np.inf, np.inf)]:
        with pytest.raises(UserError, match="low < high"):
            torques(path, action_range=wrong)


def test_the_environment_decides_what_whole_numbers_are(tmp_path):
    path = with_actions(tmp_path, [0.0, 2.0, 1.0])
    assert torques(path) == [0, 2, 1]
    assert_same(b.held(opened(path))[0].actions, np.array([0, 2, 1]))
    assert torques(with_actions(tmp_path, [0, 2, 1])) == [0, 2, 1]


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([0.0, 2.0, 1.0], "Box(0.0, 2.0, (1,), float32)"),
        ([0.0, 1.0], "Box(-1.0, 1.0, (1,), float32)"),
        ([0, 2, 1], "Discrete(3)"),
        ([[-1], [1]], "Discrete(3, start=-1)"),
        ([[0, 1], [1, 0]], "Discrete(2)"),
        ([[0, 2], [1, 0]], "MultiDiscrete([2 3])"),
        ([[True, True], [False, True]], "MultiBinary(2)"),
    ],
)
def test_action_spaces_with_no_environment(tmp_path, actions, expected):
    path = with_actions(tmp_path, actions)
    spaces = OfflineDataset(str(path), quirks={"whole_floats": False}).spaces()
    assert str(spaces.action_space) == expected
    assert opened(path, spaces).steps() == len(actions)


def test_actions_at_the_bounds_and_a_constant_column_encode_finitely(tmp_path):
    path = with_actions(tmp_path, [[-2.0, 5.0], [2.0, 5.0]])
    spaces = OfflineDataset(str(path), action_kind="continuous").spaces()
    assert {tuple(row) for row in batch(opened(path, spaces), spaces).actions.tolist()} == {(-1, 0), (1, 0)}


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize(
    "task",
    [
        Spaces(Box(-1, 1, (4,)), Discrete(3)),
        Spaces(Dict(x=VECTOR), Discrete(3)),
        Spaces(Box(0, 255, (3,), np.uint8), Discrete(3)),
        Spaces(VECTOR, Discrete(2)),
        Spaces(VECTOR, Box(-2, 2, (2,))),
        Spaces(VECTOR, MultiBinary(1)),
    ],
)
def test_other_spaces_are_refused_showing_both(tmp_path, task, stated):
    save_trajectory(tmp_path / "a.npz", b.episode(20), CHOICE if stated else None)
    with pytest.raises(UserError, match=r"(?s)a\.npz.*data: observations.*\(3,\).*task: ") as error:
        opened(tmp_path / "a.npz", task)
    assert str(task) in str(error.value)


@pytest.mark.parametrize(
    ("stated", "task"),
    [
        (CHOICE, Spaces(VECTOR, Discrete(4))),
        (CHOICE, TORQUE),
        (TORQUE, Spaces(VECTOR, Box(-4, 4, (1,)))),
        (Spaces(Discrete(3), Discrete(3)), Spaces(Discrete(4), Discrete(3))),
        (Spaces(Box(0, 255, (3,), np.uint8), Discrete(3)), Spaces(Box(0, 1, (3,)), Discrete(3))),
    ],
)
def test_stated_spaces_count_even_where_the_values_would_cast(tmp_path, stated, task):
    save_trajectory(tmp_path / "a.npz", b.episode(5, stated), stated)
    with pytest.raises(UserError, match="does not fit the task"):
        opened(tmp_path / "a.npz", task)


def test_two_tasks_in_one_folder(tmp_path):
    save_trajectory(tmp_path / "a.npz", b.episode(3))
    save_trajectory(tmp_path / "b.npz", b.episode(3, Spaces(Box(0, 1, (5,)), Discrete(3))))
    with pytest.raises(UserError, match=r"b\.npz has .*\(5,\).*a\.npz has .*\(3,\)"):
        describe(OfflineDataset(str(tmp_path)))


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e30])
@pytest.mark.parametrize("field", ["observations", "rewards", "actions"])
@pytest.mark.parametrize("with_next", [False, True])
def test_a_wild_value_is_located(tmp_path, field, value, with_next):
    arrays = b.flat(b.episodes([4, 6], TORQUE), with_next)
    arrays[field][6] = value
    with pytest.raises(UserError, match=rf"a\.h5, episode 1: '{field}.*row 2 \(row 6 of the file\)"):
        opened(b.write_hdf5(tmp_path / "a.h5", arrays), TORQUE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewards": np.zeros(12)}, "one row per step"),
        ({"rewards": np.zeros((13, 2))}, "one number per step"),
        ({"terminals": np.full(13, 0.5)}, "0 or 1"),
        ({"actions": np.array([b"left"] * 13)}, "Store numbers"),
        ({"next_observations": np.zeros((13, 2))}, "must agree"),
    ],
)
def test_malformed_arrays(tmp_path, change, message):
    with pytest.raises(UserError, match=rf"a\.npz.*{message}"):
        opened(b.write_npz(tmp_path / "a.npz", b.flat(b.episodes()) | change))


@pytest.mark.parametrize("keep", [0, 1, 100, -30])
def test_a_cut_off_file_among_many_is_set_aside(tmp_path, caplog, keep):
    folder = tmp_path / "buffer/fifo"
    for name, t in zip("abc", b.episodes(), strict=True):
        save_trajectory(folder / f"{name}.npz", t, CHOICE)
    (folder / "b.npz").write_bytes((folder / "b.npz").read_bytes()[:keep])
    facts = describe(OfflineDataset(str(folder)))
    assert (facts["episodes"], facts["set_aside"], opened(folder).metrics()["offline_set_aside"]) == (2, 1, 1)
    assert "b.npz" in caplog.text
    with pytest.raises(UserError, match=r"b\.npz is damaged"):
        opened(folder / "b.npz")

    buffer = ReplayBuffer()
    buffer.open(b.storage(tmp_path, max_size=1))
    buffer.state()
    buffer.commit()
    assert buffer.metrics()["buffer_set_aside"] == 1
    assert sorted(path.name for path in folder.iterdir()) == ["a.npz", "b.npz", "c.npz"]


def test_a_flipped_bit_is_noticed(tmp_path):
    t = b.episode(500)
    save_trajectory(path := tmp_path / "a.npz", t, CHOICE)
    content = bytearray(path.read_bytes())
    content[content.index(t.observations["observation"][400].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(UserError, match="damaged"):
        opened(path)


class Trap:
    """Leaves a file behind if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["a.traj", "renamed.npz", "amago.npz", "flat.npz", "batch.json", "step.json"])
def test_pickles_are_refused_unopened(tmp_path, name):
    trap, path = Trap(tmp_path / "executed"), tmp_path / "buffer/fifo" / name
    path.parent.mkdir(parents=True)
    steps = [step | {"obs": base64.b64encode(pickle.dumps(trap)).decode()} for step in b.rllib_steps(b.episodes())]
    if name == "amago.npz":
        b.write_npz(path, b.amago_arrays(b.episode(3)) | {"_OBS_KEY_observation": np.array([trap] * 4)})
    elif name == "flat.npz":
        b.write_npz(path, b.flat(b.episodes()) | {"observations": np.array([trap] * 13)})
    elif name.endswith("json"):
        b.write_lines(path, steps if name == "step.json" else [b.rllib_batches(steps, 9)[0] | {"obs": steps[0]["obs"]}])
    else:
        path.write_bytes(pickle.dumps(trap))
    for source in (path, path.parent):
        with pytest.raises(UserError, match=rf"{name}.*pickle.*(save_trajectory|output_compress_columns)"):
            opened(source)
    if name in ("a.traj", "renamed.npz", "amago.npz"):
        with pytest.raises(UserError, match="pickle"):
            ReplayBuffer().open(b.storage(tmp_path))
    assert not trap.path.exists()


def test_an_object_array_that_is_not_needed_is_left_alone(tmp_path):
    arrays = b.flat(b.episodes()) | {"infos": np.array([Trap(tmp_path / "executed")])}
    assert opened(b.write_npz(tmp_path / "a.npz", arrays)).steps() == 13
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("how", ["link", "soft link", "virtual", "storage"])
def test_hdf5_may_not_reach_into_other_files(tmp_path, how):
    arrays = b.flat(b.episodes())
    other = str(b.write_hdf5(tmp_path / "other.h5", {"rewards": arrays.pop("rewards")}))
    with h5py.File(b.write_hdf5(tmp_path / "a.h5", arrays), "a") as file:
        if how == "link":
            file["rewards"] = h5py.ExternalLink(other, "rewards")
        elif how == "soft link":
            file["z"], file["rewards"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/z/rewards")
        elif how == "virtual":
            layout = h5py.VirtualLayout((13,), np.float32)
            layout[:] = h5py.VirtualSource(other, "rewards", (13,))
            file.create_virtual_dataset("rewards", layout)
        else:
            file.create_dataset("rewards", (13,), np.uint8, external=[(other, 0, 13)])
    with pytest.raises(UserError, match="may not make ginrl read other files"):
        opened(tmp_path / "a.h5")


def test_headers_that_claim_terabytes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in b.flat(b.episodes()):
            file.create_dataset(name, (10**12,), np.float32, chunks=(1024,))
    with pytest.raises(UserError, match="max_expanded_gb"):
        opened(tmp_path / "a.h5")

    arrays, header = b.amago_arrays(b.episode(3)), io.BytesIO()
    del arrays["rews"]
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(b.write_npz(tmp_path / "a.npz", arrays), "a") as archive:
        archive.writestr("rews.npy", header.getvalue())
    with pytest.raises(UserError, match="claims 4,000,000,000,000 bytes"):
        opened(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("member", "method", "message"),
    [
        ("observations.npy", zipfile.ZIP_DEFLATED, "max_expanded_gb"),
        ("shard.json", zipfile.ZIP_DEFLATED, "max_expanded_gb"),
        ("shard.json", zipfile.ZIP_BZIP2, "deflate"),
    ],
)
def test_zip_bombs(tmp_path, member, method, message):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as archive:
        archive.writestr(member, bytes(2**21))
    with pytest.raises(UserError, match=message):
        opened(tmp_path / "a.zip", max_expanded_gb=0.001)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", b"", "is empty"),
        ("a.h5", b"", "damaged or cut off"),
        ("a.bin", b"\x00\x01\n", "no format that ginrl reads"),
        ("a.csv", b"obs,action\n", "no usable episode"),
        ("a.bin", b"PAR1....", "Parquet"),
        ("a.json", b'{"obs": [1, 2', "line 1 is not whole JSON"),
        ("a.json", b'{"lr": 1}', "not RLlib data"),
        ("a.json", b'{"obs": 0, "new_obs": 0, "actions": "1", "rewards": 0, "dones": 1}', "Store numbers"),
        ("a.json", b'{"policy_batches": {}}', "MultiAgentBatch"),
    ],
)
def test_files_that_are_not_data(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        opened(tmp_path / name)


def test_nothing_to_read(tmp_path):
    with pytest.raises(UserError, match="is not a file"):
        opened(tmp_path / "missing.h5")
    with pytest.raises(UserError, match="no usable episode"):
        opened(tmp_path)
    no_rows = {key: rows[:0] for key, rows in b.flat(b.episodes()).items()}
    with pytest.raises(UserError, match="no usable episode"):
        opened(b.write_hdf5(tmp_path / "a.h5", no_rows))
    with pytest.raises(UserError, match=r"\['x'\].*no layout"):
        opened(b.write_hdf5(tmp_path / "a.h5", {"x": [1]}))


def test_an_episode_of_no_steps_is_passed_over(tmp_path):
    arrays = b.amago_arrays(b.episode(3))
    b.write_npz(tmp_path / "a.npz", arrays)
    b.write_npz(tmp_path / "b.npz", {key: rows[: len(rows) - 3] for key, rows in arrays.items()})
    assert opened(tmp_path).metrics()["offline_episodes"] == 1
