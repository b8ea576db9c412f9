"""Each format is written, read and compared."""

import json
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import OfflineDataset, Spaces, UserError, save_trajectory
from ginrl.data.datasets.inspection import describe

from . import builders as b
from .builders import CHOICE, TORQUE, assert_same, by_reward, held, opened

FIXTURES = Path(__file__).parent / "fixtures"


@b.seeded(40)
@given(b.any_spaces, st.integers(1, 6), b.seeds, st.sampled_from([(True, False), (False, True), (False, False)]))
def test_our_files_keep_everything_and_hold_amagos_arrays(spaces, steps, seed, ending):
    rng = np.random.default_rng(seed)
    t = b.episode(steps, spaces, seed, ending[0], truncated=ending[1], scenario=np.int64(seed), episode=3, agent="é")
    if seed % 2:
        t.first_step, t.first_rl2 = 9, rng.random(spaces.rl2_width, np.float32)
        t.extras = {"cost": rng.random((steps, 2))}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.npz")
        save_trajectory(path, t, spaces, compress=seed % 3 == 0)
        assert_same(held(opened(path, spaces)), [t])
        assert OfflineDataset(str(path)).spaces().to_json() == spaces.to_json()
        expected = b.amago_arrays(t, spaces)
        with np.load(path) as stored:
            assert_same({key: stored[key] for key in expected}, expected)


@b.seeded(30)
@given(b.any_spaces, st.integers(1, 6), b.seeds)
def test_amago_files(spaces, steps, seed):
    t = b.episode(steps, spaces, seed, terminated=seed % 3 == 0)
    if seed % 2:
        t.first_step, t.first_rl2 = 5, np.ones(spaces.rl2_width, np.float32)
    with tempfile.TemporaryDirectory() as folder:
        [read] = held(opened(b.write_npz(Path(folder, "a.npz"), b.amago_arrays(t, spaces)), spaces))
    np.testing.assert_allclose(read.actions, t.actions, atol=1e-5, strict=True)
    assert_same(replace(read, actions=t.actions), t)


@b.seeded(40)
@given(b.any_spaces, b.episode_lengths, b.seeds, st.sampled_from([b.write_hdf5, b.write_npz]))
def test_flat_files(spaces, lengths, seed, write):
    trajectories = b.episodes(lengths, spaces, seed)
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "data.bin"), b.flat(trajectories) | {"infos/qpos": np.zeros(99)})
        assert_same(held(opened(path, spaces)), by_reward(trajectories))


@b.seeded(30)
@given(b.episode_lengths, b.seeds, st.integers(0, 5), st.booleans())
def test_rllib_episodes_span_lines_and_shards_in_any_order(lengths, seed, batch_size, zipped):
    trajectories = b.episodes(lengths, TORQUE, seed)
    steps = b.rllib_steps(trajectories)
    lines = b.rllib_batches(steps, batch_size) if batch_size else steps
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "shards")
        path.mkdir()
        b.write_lines(path / "a.json", lines[1::2])
        b.write_lines(path / "b.json", lines[::2])
        b.write_lines(path / "params.json", [{"lr": 0.1}])
        if zipped:
            with zipfile.ZipFile(path.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
                for file in path.iterdir():
                    archive.write(file, f"shards/{file.name}")
        assert_same(held(opened(path.with_suffix(".zip") if zipped else path, TORQUE)), by_reward(trajectories))


def test_unknown_actions_survive_and_need_not_be_valid(tmp_path):
    t = b.episode(3, action_known=np.array([True, False, True]))
    t.actions[1] = -1
    save_trajectory(tmp_path / "a.npz", t, CHOICE)
    [read] = held(opened(tmp_path / "a.npz"))
    assert read.action_known.tolist() == [True, False, True]
    assert read.actions.tolist() == [t.actions[0], 0, t.actions[2]]


def test_a_newer_version_is_refused_even_among_many(tmp_path):
    for name in "ab":
        save_trajectory(tmp_path / f"{name}.npz", b.episode(3), CHOICE)
    b.write_npz(tmp_path / "b.npz", dict(np.load(tmp_path / "a.npz")) | {"ginrl": np.array(b'{"version": 2}')})
    with pytest.raises(UserError, match=r"b\.npz has format version 2.*Upgrade"):
        opened(tmp_path)


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "a.npz").mkdir()
    with pytest.raises(UserError, match="cannot be written"):
        save_trajectory(tmp_path / "a.npz", b.episode(3), CHOICE)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


def test_without_next_observations_no_row_is_borrowed(tmp_path):
    ended, cut, single = b.episode(4, terminated=True), b.episode(5, seed=1), b.episode(1, seed=2)
    path = b.write_hdf5(tmp_path / "a.h5", b.flat([ended, cut, single], with_next=False))
    first, second = OfflineDataset(str(path)).trajectories()
    assert_same(first.observations["observation"], ended.observations["observation"][[0, 1, 2, 3, 3]])
    assert_same(second.observations["observation"], cut.observations["observation"][:5])
    assert_same(second.rewards, cut.rewards[:4])
    facts = describe(OfflineDataset(str(path)))
    assert (facts["episodes"], facts["steps"], facts["transitions"]) == (3, 10, 8)
    assert facts["mean_return"] == pytest.approx(np.mean([t.rewards.sum() for t in (ended, cut, single)]))


def test_an_unflagged_last_episode_is_kept_as_truncated(tmp_path):
    trajectories = b.episodes([3, 4])
    arrays = b.flat(trajectories) | {"timeouts": np.zeros(7)}
    assert_same(held(opened(b.write_hdf5(tmp_path / "a.h5", arrays))), by_reward(trajectories))


@pytest.mark.parametrize("with_next", [False, True])
def test_time_limits_without_timeouts(tmp_path, with_next):
    arrays = b.flat(b.episodes([3, 5, 5, 5, 2]), with_next)
    del arrays["timeouts"]
    path = str(b.write_npz(tmp_path / "a.npz", arrays))
    if not with_next:
        with pytest.raises(UserError, match="max_episode_steps"):
            describe(OfflineDataset(path))
    facts = describe(OfflineDataset(path, max_episode_steps=None if with_next else 5))
    terminated = 3 if with_next else 2  # once the limit is bound, a flag after exactly 5 steps stands for it
    assert facts["endings"] == {"terminated": terminated, "truncated": 5 - terminated, "fragment": 0}


def test_d3rlpy1_splits_on_episode_terminals_only(tmp_path):
    arrays = b.flat(b.episodes([4, 6, 3]), with_next=False)
    ends = arrays.pop("timeouts") | arrays["terminals"]
    arrays["terminals"] = (arrays["terminals"] | np.roll(arrays["terminals"], -1)).astype(np.float32)
    arrays |= {"episode_terminals": ends.astype(np.float32), "discrete_action": True, "version": "1.0"}
    dataset = OfflineDataset(str(b.write_hdf5(tmp_path / "a.h5", arrays | {"actions": arrays["actions"] * 1.0})))
    assert [(len(t), t.terminated) for t in dataset.trajectories()] == [(4, True), (5, False), (3, True)]
    assert dataset.spaces().action_space == Discrete(3)


@pytest.mark.parametrize("name", ["discrete", "continuous", "tuple"])
def test_files_written_by_d3rlpy2(name):
    vector = Box(-9, 9, (2,))
    spaces = Spaces(
        Tuple([vector, Box(0, 255, (1, 2, 2), np.uint8)]) if name == "tuple" else vector,
        Box(-1, 1, (2,)) if name == "continuous" else Discrete(3),
    )
    path = FIXTURES / f"d3rlpy2_{name}.h5"
    read = held(opened(path, spaces))
    assert [t.rewards.tolist() for t in read] == [[0, 1, 2], [3, 4, 5], [7, 8]]
    assert [t.terminated for t in read] == [True, False, True]
    assert read[1].observations["0" if name == "tuple" else "observation"][:, 0].tolist() == [3, 4, 5, 6]
    np.testing.assert_allclose(read[2].actions, [[0.7, -0.7], [0.8, -0.8]] if name == "continuous" else [1, 2])
    assert OfflineDataset(str(path)).spaces().action_space == spaces.action_space


def old_rllib(trajectories):
    steps = b.rllib_steps(trajectories)
    for step in steps:
        step["dones"] = step.pop("terminateds") | step.pop("truncateds")
    return b.rllib_batches(steps, 4)


def test_rllib_dones_at_a_time_limit(tmp_path, caplog):
    path = str(b.write_lines(tmp_path / "a.json", old_rllib(b.episodes([3, 5, 2, 5]))))
    assert describe(OfflineDataset(path, max_episode_steps=5))["endings"]["truncated"] == 2
    assert not caplog.text
    assert describe(OfflineDataset(path))["endings"]["terminated"] == 4


def test_rllib_without_ids_and_with_a_byte_order_mark(tmp_path):
    trajectories = b.episodes()
    steps = [{k: v for k, v in step.items() if k not in ("eps_id", "t")} for step in b.rllib_steps(trajectories)]
    text = "\r\n\r\n".join(map(json.dumps, b.rllib_batches(steps, 5)))
    (tmp_path / "a.txt").write_text(text, encoding="utf-8-sig")
    assert_same(held(opened(tmp_path / "a.txt")), by_reward(trajectories))


def test_rllib_does_not_join_across_a_missing_shard(tmp_path):
    steps = [step | {"action_logp": -step["t"]} for step in b.rllib_steps([b.episode(7, terminated=True)])]
    read = list(OfflineDataset(str(b.write_lines(tmp_path / "a.json", steps[:2] + steps[4:]))).trajectories())
    assert [(t.first_step, len(t), t.terminated, t.truncated) for t in read] == [(0, 2, 0, 0), (4, 3, 1, 0)]
    assert read[1].extras["log_prob"].tolist() == [-4, -5, -6]


def test_an_action_mask_becomes_illegal_actions_and_sizes_the_actions(tmp_path):
    arrays = b.flat([b.episode(2, terminated=True)], with_next=False)
    arrays |= {"observations/x": arrays.pop("observations"), "observations/action_mask": [[1, 1, 1, 0, 0]] * 2}
    spaces = Spaces(Dict(x=b.VECTOR, action_mask=Box(0, 1, (5,), np.int8)), Discrete(5))
    dataset = opened(b.write_hdf5(tmp_path / "a.h5", arrays), spaces)
    assert b.batch(dataset, spaces).illegal[0].tolist() == [False, False, False, True, True]
    assert dataset.spaces().action_space == Discrete(5)
