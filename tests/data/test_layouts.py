"""The layouts of other libraries, arrays under other names, and data without rewards."""

import tempfile
from pathlib import Path

import gin
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import ObservationKeys, OfflineDataset, Spaces, UserError, save_trajectory
from ginrl.data.datasets.inspection import convert, describe
from ginrl.envs import GymTask

from . import builders as b
from .builders import CHOICE, TORQUE, VECTOR, assert_same, by_reward, held, opened


def read(path, **bindings):
    return list(OfflineDataset(str(path), **bindings).trajectories())


def renamed(arrays, **names):
    return {names.get(name, name): rows for name, rows in arrays.items()}


@b.seeded(20)
@given(b.any_spaces, b.episode_lengths, b.seeds)
def test_robomimic_groups_are_episodes_in_numeric_order(spaces, lengths, seed):
    trajectories = b.episodes(lengths, spaces, seed)
    with tempfile.TemporaryDirectory() as folder:
        path = b.write_hdf5(Path(folder, "demos"), b.robomimic_arrays(trajectories))
        assert_same(held(opened(path, spaces)), by_reward(trajectories))
        assert list(map(len, read(path))) == lengths


def test_robomimic_masks_and_states(tmp_path):
    arrays = b.robomimic_arrays(b.episodes([2, 3, 4])) | {"mask/train": [b"demo_12", b"demo_0"]}
    path = b.write_hdf5(tmp_path / "a.h5", arrays)
    assert list(map(len, read(path, subset="train"))) == [2, 4]
    with pytest.raises(UserError, match=r"'valid'.*\['train'\]"):
        read(path, subset="valid")
    with pytest.raises(UserError, match=r"subset.*b\.h5.*has none"):
        read(b.write_hdf5(tmp_path / "b.h5", b.flat(b.episodes())), subset="train")

    b.write_hdf5(path, {name: rows for name, rows in arrays.items() if not name.endswith("obs")})
    with pytest.raises(UserError, match="'states' but no 'obs'"):
        read(path)
    assert read(path, columns={"observations": "states"})[0].observations["observation"].shape == (3, 9)


@b.seeded(20)
@given(st.sampled_from([CHOICE, TORQUE]), b.episode_lengths, b.seeds)
def test_imitation_files_and_their_pickle_is_passed_over(spaces, lengths, seed):
    trajectories = b.episodes(lengths, spaces, seed)
    arrays = b.imitation_arrays(trajectories) | {"infos": np.array([{"x": 1}], object)}
    with tempfile.TemporaryDirectory() as folder:
        assert_same(held(opened(b.write_npz(Path(folder, "a"), arrays), spaces)), by_reward(trajectories))


@pytest.mark.parametrize(
    "names",
    [
        {"observations": "obs", "next_observations": "next_obs", "terminals": "dones"},
        {"terminals": "terminations", "timeouts": "truncations"},
        {"observations": "State", "next_observations": "Next State", "actions": "action", "rewards": "reward"},
    ],
)
def test_usual_names_work_unasked(tmp_path, names):
    path = b.write_npz(tmp_path / "a.npz", renamed(b.flat(b.episodes()), **names))
    assert_same(read(path), b.episodes())


def test_other_names_are_bound_and_arrays_joined(tmp_path):
    arrays = renamed(b.flat(b.episodes(), with_next=False), actions="u", terminals="fell")
    expected = read(b.write_hdf5(tmp_path / "clean.h5", b.flat(b.episodes(), with_next=False)))
    observations = arrays.pop("observations")
    path = b.write_hdf5(tmp_path / "a.h5", arrays | {"x": observations[:, 0], "v": observations[:, 1:]})
    with pytest.raises(UserError, match=r"'fell'.*columns = \{'observations': 'NAME', 'actions': 'NAME'\}"):
        read(path)
    columns = {"observations": ["x", "v"], "actions": "u", "terminals": "fell"}
    assert_same(read(path, columns=columns), expected)
    with pytest.raises(UserError, match=r"names \['w'\], but .*a\.h5 holds .*'v'"):
        read(path, columns=columns | {"observations": ["x", "w"]})
    with pytest.raises(UserError, match="the role 'action'. The roles are"):
        read(path, columns={"action": "u"})


def test_a_role_with_two_candidates_is_refused_unless_d4rls_own_names_settle_it(tmp_path):
    arrays = b.flat(b.episodes()) | {"obs": np.zeros(13), "episode": np.arange(13)}
    assert_same(read(b.write_npz(tmp_path / "a.npz", arrays)), b.episodes())
    with pytest.raises(UserError, match=r"\['observations', 'obs'\] could be the observations.*OfflineDataset.columns"):
        read(b.write_npz(tmp_path / "a.npz", renamed(arrays, terminals="dones")))


def test_dones_at_the_time_limit(tmp_path, caplog):
    arrays = b.flat(b.episodes([3, 5, 2, 5]))
    arrays["dones"] = arrays.pop("terminals") | arrays.pop("timeouts")
    path = b.write_npz(tmp_path / "a.npz", arrays)
    assert_same(read(path, max_episode_steps=5), b.episodes([3, 5, 2, 5]))
    assert not caplog.text
    assert all(t.terminated for t in read(path))


def test_rllib_wraps_one_agent_in_a_multi_agent_batch(tmp_path):
    batches = b.rllib_batches(b.rllib_steps(b.episodes()), 5)
    lines = [{"type": "MultiAgentBatch", "count": 5, "policy_batches": {"default_policy": each}} for each in batches]
    b.write_lines(tmp_path / "a.json", lines)
    assert_same(held(opened(tmp_path)), by_reward(b.episodes()))
    with pytest.raises(UserError, match=r"policies \['a', 'b'\]"):
        read(b.write_lines(tmp_path / "a.json", [{"policy_batches": {"a": batches[0], "b": batches[0]}}]))


def test_missing_rewards_are_marked_and_stay_so_when_converted(tmp_path, caplog):
    arrays = renamed(b.flat(b.episodes()), rewards="score")
    path = b.write_npz(tmp_path / "a.npz", arrays)
    with pytest.raises(UserError, match=r"columns = \{'rewards': 'score'\}"):
        opened(path)
    b.write_npz(path, {name: rows for name, rows in arrays.items() if name != "score"})
    caplog.set_level("INFO")
    facts = convert(OfflineDataset(str(path)), tmp_path / "out")
    assert (facts["episodes"], facts["without_rewards"], facts["mean_return"]) == (3, 3, None)
    assert "has no rewards" in caplog.text
    assert "offline_mean_return" not in opened(path).metrics()
    assert b.batch(opened(tmp_path / "out")).extras["reward_missing"].all()

    save_trajectory(tmp_path / "out/scored.npz", scored := b.episode(4))
    assert opened(tmp_path / "out").metrics()["offline_mean_return"] == pytest.approx(scored.rewards.sum())


WHOLE = Dict(arm=Dict(angle=VECTOR, speed=VECTOR), camera_image=VECTOR, action_mask=Box(0, 1, (3,), np.int8))


class Robot(gymnasium.Env):
    observation_space = Dict(mission=Text(5), **WHOLE)
    action_space = Discrete(3)


@pytest.fixture
def bind():
    yield gin.bind_parameter
    gin.clear_config()


@pytest.mark.parametrize("format", ["ginrl", "d4rl", "robomimic"])
@pytest.mark.parametrize("choice", [{"keep": ["arm.angle"]}, {"drop": ["*_image", "arm.speed", "mission"]}])
def test_keys_are_chosen_alike_in_the_data_and_the_environment(tmp_path, bind, format, choice):
    whole = Spaces(WHOLE, Discrete(3))
    t, path = b.episode(4, whole), tmp_path / "a"
    if format == "ginrl":
        save_trajectory(path, t, whole)
    else:
        b.write_hdf5(path, (b.flat if format == "d4rl" else b.robomimic_arrays)([t]))
    for name, value in choice.items():
        bind(f"ObservationKeys.{name}", value)
    spaces = GymTask(Robot).spaces()
    assert list(spaces.flatten(Robot.observation_space.sample())) == ["arm.angle", "illegal_actions"]
    assert list(OfflineDataset(str(path)).spaces().leaves) == ["arm.angle", "illegal_actions"]
    assert_same(held(opened(path, spaces))[0].observations, {key: t.observations[key] for key in spaces.leaves})


def test_a_dropped_key_is_never_read(tmp_path, bind):
    arrays = renamed(b.flat(b.episodes(), with_next=False), observations="observations/x")
    path = b.write_hdf5(tmp_path / "a.h5", arrays | {"observations/note": np.array([b"hi"] * 13)})
    bind("ObservationKeys.drop", ["note"])
    assert describe(OfflineDataset(str(path)))["episodes"] == 3


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"keep": ["arms"]}, r"names \['arms'\], but the keys of it are \['arm.0', 'arm.1'\]"),
        ({"drop": ["arm"]}, "none of the keys"),
        ({"drop": ["arm.1"]}, "Tuple as a whole"),
    ],
)
def test_impossible_choices_of_keys(choice, message):
    with pytest.raises(UserError, match=message):
        ObservationKeys(**choice).spaces("it", Dict(arm=Tuple([VECTOR, VECTOR])), Discrete(2))
