import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import gin
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ginrl.data import (
    FixedDataset,
    MixtureOfDatasets,
    OfflineDataset,
    ReplayBuffer,
    Sampling,
    Spaces,
    Trajectory,
    UserError,
    save_trajectory,
)
from ginrl.data.datasets.inspection import convert, describe

from . import builders as b
from .builders import CHOICE, TORQUE, assert_same, batch, held, opened


def test_with_no_path_it_is_empty(tmp_path):
    dataset = OfflineDataset()
    dataset.open(b.storage(tmp_path, hold_out=True))
    assert (dataset.steps(), dataset.spaces(), dataset.metrics(), dataset.fingerprints()) == (0, None, {}, {})
    with pytest.raises(UserError, match="no path"):
        batch(dataset)


@pytest.mark.parametrize("spaces", [CHOICE, TORQUE])
def test_the_offline_and_online_paths_give_identical_batches(tmp_path, spaces):
    trajectories, buffer = b.episodes(spaces=spaces), ReplayBuffer()
    buffer.open(b.storage(tmp_path, spaces))
    buffer.add(trajectories)
    for path in (b.write_hdf5(tmp_path / "a.h5", b.flat(trajectories)), tmp_path / "buffer"):
        offline, online = batch(opened(path, spaces), spaces), batch(buffer, spaces)
        assert online.fresh.all() and not offline.fresh.any()
        assert_same(replace(offline, fresh=online.fresh), online)


def test_several_paths_bound_in_gin(tmp_path):
    paths = [str(b.write_hdf5(tmp_path / f"{n}.h5", b.flat(b.episodes([n, n])))) for n in (2, 3)]
    gin.parse_config(f"OfflineDataset.path = {paths}")
    mixture = MixtureOfDatasets()
    mixture.open(b.storage(tmp_path))
    assert (mixture.steps(), mixture.metrics()["offline_episodes"], list(mixture.fingerprints())) == (10, 4, paths)


@pytest.mark.parametrize(("count", "sizes"), [(3, [1, 1, 1]), (40, [32, 2, 6])])
def test_held_out_episodes_are_disjoint_and_always_the_same(tmp_path, count, sizes):
    path, splits = str(b.write_hdf5(tmp_path / "a.h5", b.flat(b.episodes([2] * count)))), []
    for _ in range(2):
        dataset = OfflineDataset(path)
        dataset.open(b.storage(tmp_path, hold_out=True))
        splits.append([{t.rewards[0] for t in held(dataset, split)} for split in ("train", "dev", "heldout")])
    assert splits[0] == splits[1]
    assert [len(split) for split in splits[0]] == sizes
    assert len(set.union(*splits[0])) == count
    assert opened(tmp_path / "a.h5").steps("dev") == 0


def splits_of(trajectories):
    dataset = b.Given(trajectories)
    dataset.open(b.storage(Path("unused"), hold_out=True))
    windows = (
        dataset.sample(np.random.default_rng(0), 4000, Sampling(1), split) for split in ("train", "dev", "heldout")
    )
    return [{window.trajectory.rewards[0] for window in drawn} for drawn in windows]


def test_an_episodes_split_follows_from_its_content():
    trajectories = b.episodes([2] * 300)
    train, dev, heldout = splits_of(trajectories)
    assert 8 < len(dev) < 24 and 8 < len(heldout) < 24
    assert splits_of(trajectories[::-1] + trajectories[:50]) == [train, dev, heldout]
    for count in (3, 4, 10, 100):
        assert splits_of(trajectories[:count])[0] <= train


def test_a_checkpoint_that_names_a_seed_keeps_the_split_that_it_began_with():
    dataset = b.Given(trajectories := b.episodes([2] * 20))
    dataset.open(b.storage(Path("unused"), hold_out=True), {"split_seed": 0})
    assert_same(held(dataset, "dev") + held(dataset, "heldout"), [trajectories[4], trajectories[19]])
    assert dataset.state() == {"split_seed": 0}


def test_run_folders_are_read_only_if_they_are_named(tmp_path):
    save_trajectory(tmp_path / "demos/a.npz", b.episode(3))
    before = OfflineDataset(str(tmp_path)).fingerprints()
    save_trajectory(tmp_path / "runs/one/buffer/fifo/a.npz", b.episode(5))
    for name in ("run.json", "config.gin"):
        (tmp_path / "runs/one" / name).write_text("{}")
    assert [opened(tmp_path / name).steps() for name in (".", "runs/one", "runs/one/buffer")] == [3, 5, 5]
    assert OfflineDataset(str(tmp_path)).fingerprints() == before


def test_too_few_episodes_to_hold_out(tmp_path):
    dataset = OfflineDataset(str(b.write_hdf5(tmp_path / "a.h5", b.flat(b.episodes([2, 2])))))
    with pytest.raises(UserError, match=r"a\.h5 has 2 usable"):
        dataset.open(b.storage(tmp_path, hold_out=True))


def test_phases_read_a_file_once_unless_their_settings_differ(tmp_path):
    path, storage = b.write_hdf5(tmp_path / "a.h5", b.flat(b.episodes())), b.storage(tmp_path)
    first, second = OfflineDataset(str(path)), OfflineDataset(str(path))
    first.open(storage)
    digests = first.fingerprints()
    path.unlink()
    second.open(storage)
    assert_same(batch(second), batch(first))
    assert (second.metrics(), second.fingerprints()) == (first.metrics(), digests)
    with pytest.raises(UserError, match="is not a file"):
        OfflineDataset(str(path), clip_actions=True).open(storage)


def test_fingerprints_follow_the_content(tmp_path):
    def digest(name):
        return list(OfflineDataset(str(tmp_path / name)).fingerprints().values())

    save_trajectory(tmp_path / "a/1.npz", b.episode(3))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (tmp_path / "b/notes.txt").write_text("hello")
    assert digest("a") == digest("b")
    save_trajectory(tmp_path / "b/1.npz", b.episode(3, seed=1))
    assert digest("a") != digest("b")


def test_own_arrays_read_like_the_hdf5_file(tmp_path):
    trajectories = b.episodes(range(2, 14), TORQUE)
    own = [
        Trajectory.from_arrays(t.observations["observation"][:-1].tolist(), t.actions[:, 0], t.rewards, t.terminated)
        for t in trajectories
    ]
    for number, t in enumerate(own):
        save_trajectory(tmp_path / f"own/{number}.npz", t)

    class Own(FixedDataset):
        def trajectories(self):
            yield from own

    dataset = Own()
    dataset.open(b.storage(tmp_path, TORQUE))
    file = opened(b.write_hdf5(tmp_path / "a.h5", b.flat(trajectories, with_next=False)), TORQUE)
    assert_same(batch(opened(tmp_path / "own", TORQUE), TORQUE), batch(file, TORQUE))
    assert_same(batch(dataset, TORQUE), batch(file, TORQUE))
    assert dataset.spaces().to_json() == file.spaces().to_json()


def test_from_arrays_flattens_nested_observations():
    t = Trajectory.from_arrays({"arm": (np.zeros(3), np.ones(3)), "action_mask": [[1, 0]] * 3}, [0, 0], [1, 2])
    assert (list(t.observations), len(t), t.truncated) == (["arm.0", "arm.1", "illegal_actions"], 2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0] * 5, [0, 0], [1, 1]), r"\[5\] rows for 2 steps"),
        (([0] * 3, [0], [1, 1]), "'actions' has 1 rows"),
        (([[0], [0, 1]], [0], [1]), "differ in shape"),
        (([0, 0], [0], [np.nan]), "'rewards' holds nan"),
        (([0], [0], [1]), "no step has a known outcome"),
        (({"illegal_actions": [[0, 1]] * 2, "action_mask": [[1, 1]] * 2}, [0], [1]), "both 'illegal_actions'"),
        (([0] * 3, [0, 0], [1, 1], [False, True]), "last step's flags"),
    ],
)
def test_from_arrays_refuses(arguments, message):
    with pytest.raises(UserError, match=message):
        Trajectory.from_arrays(*arguments)


@pytest.mark.parametrize("source", ["amago", "whole floats", "normalised", "unclipped"])
def test_converted_data_trains_identically(tmp_path, source):
    trajectories, path = b.episodes([4, 1, 5, 3], TORQUE), tmp_path / "source"
    arrays = b.flat(trajectories, with_next=False)
    bindings = {"normalised": {"action_range": (-3, 3)}, "unclipped": {"clip_actions": True}}.get(source, {})
    told = {"quirks": {"whole_floats": False}}
    if source == "amago":
        b.write_npz(path, b.amago_arrays(trajectories[0], TORQUE))
    else:
        b.write_hdf5(path, arrays | {"actions": np.abs(arrays["actions"]).round() * (1.5 if bindings else 1)})
    original = OfflineDataset(str(path), **bindings, **told)
    facts = convert(original, tmp_path / "out")
    assert (facts["format"], facts["transitions"]) == ("ginrl", describe(original)["transitions"])
    assert OfflineDataset(str(tmp_path / "out"), **told).spaces().to_json() == original.spaces().to_json()
    for spaces in [original.spaces(), TORQUE] + [CHOICE] * (source == "whole floats"):
        for again in ({}, bindings):
            converted = opened(tmp_path / "out", spaces, **again)
            assert_same(batch(converted, spaces), batch(opened(path, spaces, **bindings), spaces))


def test_convert_fills_an_empty_folder_and_refuses_any_other(tmp_path):
    dataset = OfflineDataset(str(b.write_hdf5(tmp_path / "a.h5", b.flat(b.episodes()))))
    (tmp_path / "out").mkdir()
    assert convert(dataset, tmp_path / "out")["episodes"] == 3
    for out in ("out", "a.h5"):
        with pytest.raises(UserError, match="not an empty folder"):
            convert(dataset, tmp_path / out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.h5", "out"]


def long_file(path, write, rows, width, length):
    observations = np.arange(rows * width, dtype=np.float32).reshape(rows, width) % 251
    ends = np.arange(rows) % length == length - 1
    arrays = {
        "actions": np.zeros(rows, int),
        "rewards": np.ones(rows, np.float32),
        "timeouts": np.arange(rows) == length - 1,
    }
    arrays |= {"observations": observations, "terminals": ends & ~arrays["timeouts"]}
    write(path, arrays)
    return Spaces(Box(0, 251, (width,)), Discrete(2)), sum(array.nbytes for array in arrays.values())


def traced(function):
    tracemalloc.start()
    try:
        return function(), *tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [b.write_hdf5, b.write_npz])
def test_data_past_the_cap_stays_on_disk_and_gives_the_same_batches(tmp_path, write):
    spaces, raw = long_file(path := tmp_path / "big", write, 16_000, 1024, 100)
    cap = 2**23
    dataset, kept, peak = traced(lambda: opened(path, spaces, memory_cap_gb=cap / 2**30))
    assert kept < cap + 2**20
    assert peak < cap + 2**25 < raw
    assert_same(batch(dataset, spaces), batch(opened(path, spaces), spaces))
    assert any((tmp_path / "scratch").iterdir())
    del dataset
    assert not any((tmp_path / "scratch").iterdir())


def test_short_episodes_cost_little_more_than_their_arrays(tmp_path):
    spaces, raw = long_file(path := tmp_path / "short.h5", b.write_hdf5, 30_000, 4, 20)
    dataset, kept, _ = traced(lambda: opened(path, spaces))
    assert dataset.steps() == 29_999
    assert kept < 1.3 * raw
