"""Recordings whose rows are not plain steps. Each gives the recorded episodes, unasked or as its refusal says."""

import ast
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.ipc
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import OfflineDataset, UserError, save_trajectory
from ginrl.data.datasets.inspection import describe

from . import builders as b
from .builders import CHOICE, TORQUE, assert_same, by_reward, held, opened

EPISODES = b.episodes([4, 6, 3, 5], TORQUE)
distinct_lengths = st.lists(st.integers(1, 7), min_size=1, max_size=4, unique=True)
plain_spaces = st.sampled_from([CHOICE, TORQUE])


def read(path, **bindings):
    return list(OfflineDataset(str(path), **bindings).trajectories())


def as_advised(path):
    with pytest.raises(UserError) as refusal:
        read(path)
    advice = re.search(r"If so, bind OfflineDataset.quirks = ({.*?})", str(refusal.value))
    return read(path, quirks=ast.literal_eval(advice[1]))


def without_last_step(t):
    observations = {key: rows[:-1] for key, rows in t.observations.items()}
    ending = {"terminated": False, "truncated": True}
    return replace(t, observations=observations, actions=t.actions[:-1], rewards=t.rewards[:-1], **ending)


def write_one_file_each(folder, trajectories):
    for number, t in enumerate(trajectories):
        arrays = {"obs": t.observations["observation"], "actions": t.actions, "rewards": t.rewards}
        b.write_npz(folder / f"{number}.npz", arrays | {"dones": b.flat([t])["terminals"]})


def imitation_table(trajectories):
    rows = [
        {"obs": t.observations["observation"].tolist(), "acts": t.actions.tolist(), "infos": ["{}"] * len(t)}
        | {"terminal": t.terminated, "rews": t.rewards.tolist()}
        for t in trajectories
    ]
    return pa.Table.from_pylist(rows)


def write_imitation_arrow(folder, trajectories):
    table = imitation_table(trajectories)
    (folder / "state.json").write_text("{}")
    with pyarrow.ipc.new_stream(folder / "data-00000-of-00001.arrow", table.schema) as stream:
        stream.write_table(table, max_chunksize=2)


def write_tianshou(folder, trajectories):
    arrays = b.tianshou_arrays(trajectories)
    padded = {name: np.concatenate([rows, np.zeros_like(rows)]) for name, rows in arrays.items()}
    with h5py.File(b.write_hdf5(folder / "a.h5", padded), "a") as file:
        file.attrs["_size"] = sum(map(len, trajectories))


def write_old_d3rlpy(folder, trajectories):
    arrays = b.with_final_rows(trajectories, late=["rewards"])
    b.write_hdf5(folder / "a.h5", arrays | {"terminals": arrays["is_terminal"], "episode_terminals": arrays["is_last"]})


def write_interleaved(folder, trajectories):
    rows = [row | {"env_id": row["episode"] % 3, "episode": row["episode"] // 3} for row in b.log_rows(trajectories)]
    b.write_csv(folder / "a.csv", sorted(rows, key=lambda row: (row["episode"], row.pop("step"))))


LAYOUTS = {
    "rlds": lambda folder, trajectories: b.write_npz(folder / "a.npz", b.with_final_rows(trajectories)),
    "maniskill": lambda folder, trajectories: b.write_hdf5(folder / "a.h5", b.maniskill_arrays(trajectories)),
    "imitation in Parquet": lambda folder, all: pyarrow.parquet.write_table(imitation_table(all), folder / "a.parquet"),
    "imitation in Arrow": write_imitation_arrow,
    "one more observation": write_one_file_each,
    "tianshou": write_tianshou,
    "d3rlpy before 1.0": write_old_d3rlpy,
    "interleaved environments": write_interleaved,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@b.seeded(12)
@given(plain_spaces, distinct_lengths, b.seeds)
def test_a_layout_that_names_or_counts_identify_is_read_unasked(layout, spaces, lengths, seed):
    trajectories = b.episodes(lengths, spaces, seed)
    with tempfile.TemporaryDirectory() as folder:
        LAYOUTS[layout](Path(folder), trajectories)
        assert_same(held(opened(Path(folder), spaces)), by_reward(trajectories))


def write_zarr(path, trajectories, version=2):
    group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=version)
    arrays = b.flat(trajectories)
    for name, role in {"state": "observations", "action": "actions", "reward": "rewards"}.items():
        group.create_array(f"data/{name}", data=arrays[role], chunks=(3, *arrays[role].shape[1:]))
    group.create_array("meta/episode_ends", data=np.cumsum([len(t) for t in trajectories]))
    return path


@b.seeded(6)
@given(plain_spaces, distinct_lengths, b.seeds, st.sampled_from([2, 3]))
def test_diffusion_policys_store(spaces, lengths, seed, version):
    trajectories = b.episodes([n + 1 for n in lengths], spaces, seed)
    with tempfile.TemporaryDirectory() as folder:
        write_zarr(Path(folder, "a.zarr"), trajectories, version)
        assert_same(read(folder), list(map(without_last_step, trajectories)))


def test_diffusion_policys_episode_ends_in_an_npz(tmp_path):
    rows = b.flat(EPISODES)
    arrays = {"state": rows["observations"], "action": rows["actions"], "reward": rows["rewards"]}
    path = b.write_npz(tmp_path / "a", arrays | {"episode_ends": [4, 10, 13, 18]})
    assert_same(read(path), list(map(without_last_step, EPISODES)))


def test_a_store_is_fingerprinted_and_refused_with_a_lost_chunk_or_a_pickle(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", EPISODES)
    before = OfflineDataset(str(path)).fingerprints()
    (path / "data/state/1.0").unlink()
    assert OfflineDataset(str(path)).fingerprints() != before
    with pytest.raises(UserError, match="chunks of 'data/state' are missing"):
        read(path)
    header = path / "data/state/.zarray"
    header.write_text(header.read_text().replace('"filters": null', r'"filters": [{"id": "\u0070ickle"}]'))
    with pytest.raises(UserError, match="a.zarr.*pickle"):
        read(path)


@pytest.mark.parametrize("compact", [False, True])
def test_ogbenchs_terminals_end_a_trajectory_on_its_final_observation(tmp_path, compact):
    rows = b.with_final_rows(EPISODES)
    arrays = {"observations": rows["observations"], "actions": rows["actions"], "terminals": rows["is_last"]}
    if compact:
        arrays |= {"valids": 1.0 - rows["is_last"], "terminals": rows["is_last"] | np.roll(rows["is_last"], -1)}
    for t, expected in zip(
        read(b.write_npz(tmp_path / "a", arrays | {"qpos": rows["actions"]})), EPISODES, strict=True
    ):
        assert_same([t.observations, t.actions, t.truncated], [expected.observations, expected.actions, True])


def test_ogbenchs_masks_stop_bootstrapping_and_end_no_episode(tmp_path):
    arrays = b.flat(EPISODES)
    masked = np.isin(np.arange(18), [1, 2, 9, 14])
    arrays |= {"terminals": arrays["terminals"] | arrays.pop("timeouts"), "masks": 1.0 - masked}
    path = b.write_npz(tmp_path / "a", arrays)
    again = b.flat(pieces := read(path))
    assert_same(again["terminals"], masked)
    assert all(np.array_equal(again[name], arrays[name]) for name in ("observations", "next_observations", "rewards"))
    assert [t.first_step for t in pieces] == [0, 2, 3, 0, 0, 0, 2]
    facts = describe(OfflineDataset(str(path)))
    assert (facts["episodes"], facts["steps"]) == (4, 18)
    assert facts["mean_return"] == pytest.approx(arrays["rewards"].sum() / 4)


@pytest.mark.parametrize("late", [["actions", "rewards"], ["rewards"]])
def test_actions_and_rewards_that_stand_with_the_observation_that_they_led_to(tmp_path, late):
    assert_same(as_advised(b.write_npz(tmp_path / "a", b.with_final_rows(EPISODES, late))), EPISODES)


def test_exorls_files_have_nothing_but_their_first_row_to_show_it(tmp_path):
    for number, t in enumerate(EPISODES):
        rows = b.with_final_rows([t], late=["actions", "rewards"])
        arrays = {name: rows[name] for name in ("observations", "actions", "rewards")}
        b.write_npz(tmp_path / f"{number}.npz", arrays | {"discount": 1.0 - rows["is_terminal"][:, None]})
    assert_same(as_advised(tmp_path), EPISODES)


def test_the_reset_steps_of_a_vector_environment(tmp_path):
    env = gymnasium.make_vec("Pendulum-v1", 1, "sync", max_episode_steps=5)
    seen, rows = env.reset(seed=0)[0], []
    for _ in range(23):
        following, *outcome, _ = env.step(action := np.full((1, 1), 0.5, np.float32))
        rows.append([part[0] for part in (seen, action, following, *outcome)])
        seen = following
    names = ("observations", "actions", "next_observations", "rewards", "terminals", "timeouts")
    arrays = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    episodes = as_advised(b.write_npz(tmp_path / "a", arrays))
    assert list(map(len, episodes)) == [5] * 4 and all(t.rewards.all() for t in episodes)
    del arrays["next_observations"]
    assert_same(as_advised(b.write_npz(tmp_path / "a", arrays)), list(map(without_last_step, episodes)))


def test_a_next_observation_that_is_the_next_episodes_first(tmp_path):
    episodes = [b.episode(steps, TORQUE, steps) for steps in (3, 4, 5)]
    arrays = b.flat(episodes)
    path = b.write_npz(tmp_path / "a", arrays | {"next_observations": np.roll(arrays["observations"], -1, 0)})
    assert_same(as_advised(path), list(map(without_last_step, episodes)))
    assert list(map(len, read(path, quirks={"reset_observations": False}))) == [3, 4, 5]


def test_the_unfilled_rows_of_a_buffer_in_two_parts(tmp_path):
    parts = [b.flat(EPISODES[:2]), b.flat(EPISODES[2:])]
    arrays = {name: np.concatenate([each for p in parts for each in (p[name], 0 * p[name])]) for name in parts[0]}
    assert_same(as_advised(b.write_npz(tmp_path / "a", arrays)), EPISODES)


def test_the_axes_time_and_environment(tmp_path):
    episodes = b.episodes([4, 6, 3, 7], TORQUE)
    arrays = b.by_time([episodes[:2], episodes[2:]])
    assert_same(read(b.write_npz(tmp_path / "a", arrays)), episodes)
    assert_same(
        read(b.write_npz(tmp_path / "a", {name: rows.swapaxes(0, 1) for name, rows in arrays.items()})), episodes
    )
    del arrays["next_observations"]
    assert list(map(len, as_advised(b.write_npz(tmp_path / "a", arrays)))) == [4, 5, 3, 6]


def test_isaac_lab_mimics_target_poses_are_no_observation(tmp_path):
    demo = {"obs/joints": np.ones((3, 2)), "obs/datagen_info/target_eef_pose/tcp": np.ones((3, 2)), "actions": [1] * 3}
    path = b.write_hdf5(tmp_path / "a", {f"data/demo_0/{name}": rows for name, rows in demo.items()})
    assert list(read(path)[0].observations) == ["joints"]
    assert "datagen_info" in describe(OfflineDataset(str(path)))["notes"]


def in_an_environment(path, **bindings):
    dataset = OfflineDataset(str(path), **bindings)
    dataset.open(b.storage(path.parent, TORQUE, make_env=lambda task: None))
    return held(dataset)


def test_actions_that_fill_the_unit_box_of_a_wider_one(tmp_path):
    path = b.write_npz(tmp_path / "a", b.flat([b.episode(3, TORQUE)]) | {"actions": [[-1], [0.5], [0.99]]})
    with pytest.raises(UserError, match=r"fill exactly \[-1, 1\].*action_range = \(-1, 1\)"):
        in_an_environment(path)
    assert in_an_environment(path, action_range=(-1, 1))[0].actions[1] == 1
    assert in_an_environment(path, quirks={"scaled_actions": False})[0].actions[1] == 0.5


def test_describing_refuses_actions_past_their_range_as_training_does(tmp_path):
    with pytest.raises(UserError, match=r"their stated range is \[-1\] to \[1\]"):
        describe(OfflineDataset(str(b.write_npz(tmp_path / "a", b.flat(EPISODES))), action_range=(-1, 1)))


def test_data_of_several_tasks_is_refused_in_a_run_with_one(tmp_path):
    for t, task in zip(EPISODES, "ab", strict=False):
        save_trajectory(tmp_path / f"{task}.npz", replace(t, task=task), TORQUE)
    with pytest.raises(UserError, match=r"the tasks \['a', 'b'\], but the run has one"):
        in_an_environment(tmp_path)
    assert len(in_an_environment(tmp_path, quirks={"several_tasks": False})) == 2
