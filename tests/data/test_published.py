"""Other people's files, against counts and returns that were computed without ginrl."""

import gymnasium
import numpy as np
import pytest

from ginrl.data import Batch, OfflineDataset, Spaces, UserError, Window
from ginrl.data.datasets.inspection import describe

from . import builders as b


@pytest.mark.parametrize(
    ("path", "format", "episodes", "steps", "mean_return"),
    [
        ("offline/minari/D4RL/door/human-v2", "minari", 25, 6729, 802.8),
        ("offline/d3rlpy_v1/cartpole_v1.1.0.h5", "d3rlpy1", 1582, 99866, 63.1),
        ("offline/d3rlpy_v1/pendulum_v1.1.0.h5", "d3rlpy1", 500, 99500, -180.5),
        ("offline/rllib/cartpole_large.json", "rllib", 21, 4137, 197.0),
        ("offline/d4rl_layout/pendulum_expert_converted.hdf5", "d4rl", 20, 4000, -141.9),
        ("offline/demonstrations/imitation_cartpole.npz", "imitation", 57, 26964, 473.05),
        ("offline/demonstrations/stable_baselines_pendulum.npz", "stable-baselines", 100, 20000, -149.87),
        ("offline/rllib/cartpole_shard0.parquet", "parquet", 1, 21, 21.0),
        ("offline/d4rl_layout/fetch_push.hdf5", "d4rl", 3, 150, -11.67),
        ("amago/cartpole/buffer", "amago", 40, 8656, 216.4),
        ("amago/pendulum/buffer", "amago", 30, 6000, -153.4),
    ],
)
def test_counts_and_returns(shared, tmp_path, path, format, episodes, steps, mean_return, caplog):
    if format == "minari":
        pytest.importorskip("minari")
    dataset = OfflineDataset(str(shared / "data" / path))
    facts = describe(dataset)
    assert [facts[key] for key in ("format", "episodes", "steps", "set_aside")] == [format, episodes, steps, 0]
    assert facts["mean_return"] == pytest.approx(mean_return, abs=0.05)
    dataset.open(b.storage(tmp_path, dataset.spaces() if format == "minari" or "fetch" in path else spaces_of(path)))
    assert dataset.steps() == facts["transitions"]
    assert not caplog.text


@pytest.mark.parametrize("pattern", ["control/hopper*", "control/halfcheetah*", "control/pointmaze*", "pokemon/parsed"])
def test_other_sound_files_get_no_warning(shared, pattern, caplog):
    [path] = (shared / "data").glob(pattern)
    assert describe(OfflineDataset(str(path)))["episodes"] and not caplog.text


@pytest.mark.parametrize(
    ("path", "truncated"),
    [
        ("d4rl_layout/fetch_push.hdf5", 3),
        ("rllib/cartpole_large.json", 20),
        ("demonstrations/imitation_cartpole.npz", 15),
    ],
)
def test_flags_at_the_time_limit_are_truncations(shared, path, truncated):
    assert describe(OfflineDataset(str(shared / "data/offline" / path)))["endings"]["truncated"] == truncated


def test_the_push_t_store(shared, tmp_path, caplog):
    pytest.importorskip("zarr")
    [path] = (shared / "data/pusht").glob("*.zarr")
    facts = describe(OfflineDataset(str(path)))
    assert [facts[key] for key in ("episodes", "steps", "without_rewards")] == [206, 25650, 206]
    dataset = OfflineDataset(str(path))
    dataset.open(b.storage(tmp_path, dataset.spaces(), hold_out=True))
    assert sum(map(dataset.steps, ("train", "dev", "heldout"))) == 25444 and not caplog.text


def spaces_of(path):
    env = gymnasium.make("CartPole-v1" if "cartpole" in path else "Pendulum-v1")
    return Spaces(env.observation_space, env.action_space)


def test_rllibs_compressed_columns_are_refused_by_name(shared):
    with pytest.raises(UserError, match=r"pendulum_expert_sac_50eps\.zip.*pickle"):
        describe(OfflineDataset(str(shared / "data/offline/rllib/pendulum_expert_sac_50eps.zip")))


@pytest.mark.parametrize("task", ["cartpole", "pendulum"])
def test_a_batch_holds_what_amago_stored(shared, task):
    path, spaces = min((shared / "data/amago" / task / "buffer/fifo").iterdir()), spaces_of(task)
    [t] = b.held(b.opened(path, spaces))
    batch = Batch.pack([Window(t, 0, len(t))], spaces)
    with np.load(path) as stored:
        np.testing.assert_array_equal(batch.rl2, stored["rl2s"])
        np.testing.assert_array_equal(batch.time, stored["time_idxs"][:, 0])
        np.testing.assert_array_equal(batch.terminated, stored["dones"][:, 0])
