"""Small files that claim to hold much are refused before that is read."""

import json
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ginrl.data import OfflineDataset, ReplayBuffer, Spaces, Trajectory, UserError
from ginrl.data.datasets.inspection import describe

from . import builders as b

SMALL = 1 / 64  # max_expanded_gb: 16 MB for a file, 1 MB for an episode and 128 KB for a line
NOISE = np.random.default_rng(0).bytes(100_000)  # makes a file's contents look no more compressed than real ones


def refusal(path, **settings):
    """The error's message, after checking that little memory was used on the way to it."""
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="max_expanded_gb") as refused:
            describe(OfflineDataset(str(path), **settings))
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
    return str(refused.value)


@pytest.mark.parametrize("prefix", ["", "data/demo_0/"])
@pytest.mark.parametrize("episodes", [1, 100])
def test_an_hdf5_file_that_declares_gigabytes_is_refused_by_default(prefix, episodes, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset(prefix + "obs", (1000, 975_000), np.float32)
        ends = np.arange(1, 1001) % (1000 // episodes) == 0
        file.update({prefix + "actions": np.zeros(1000), prefix + "rewards": np.zeros(1000), prefix + "dones": ends})
    assert "claims to hold 3,900," in refusal(tmp_path / "a.h5")


@pytest.mark.parametrize("layout", ["d4rl", "robomimic", "imitation", "chunk"])
def test_one_huge_episode_is_refused_in_a_file_of_a_plausible_size(layout, tmp_path):
    arrays = {"obs": np.zeros((101, 30_000), np.float32), "padding": np.frombuffer(NOISE, np.uint8)}
    steps = {"actions": np.ones(101, int), "rewards": np.zeros(101), "dones": np.zeros(101)}
    path = tmp_path / "data"
    if layout == "imitation":
        b.write_npz(path, arrays | {"acts": np.zeros(100, int), "indices": [], "terminal": [True]})
    elif layout == "d4rl":
        b.write_npz(path, arrays | steps)
    else:
        with h5py.File(path, "w") as file:
            demo = file.create_group("data/demo_0")
            file["padding"] = arrays["padding"]
            demo.update(steps)
            if layout == "chunk":
                demo.create_dataset("obs", (101,), np.float32, maxshape=(None,), chunks=(10**8,))
            else:
                demo.create_dataset("obs", (101, 30_000), np.float32)
    assert "one episode or array" in refusal(path, max_expanded_gb=SMALL)


@pytest.mark.parametrize("padding, cause", [(b"", "claims to hold"), (NOISE, "line 1 is past the limit")], ids=[0, 1])
def test_a_zip_with_one_huge_line_of_json_is_refused(padding, cause, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("batch.json", json.dumps({"obs": [[]] * 1_000_000}))
        archive.writestr("padding", padding)
    assert cause in refusal(tmp_path / "a.zip", max_expanded_gb=SMALL)


def test_the_value_that_a_refusal_names_lets_the_file_in_and_a_buffer_reads_its_own_blank_frames(tmp_path):
    spaces = Spaces(Box(0, 255, (200, 200), np.uint8), Discrete(2))
    blank = Trajectory.from_arrays(np.zeros((101, 200, 200), np.uint8), np.zeros(100, int), np.zeros(100))
    buffer = ReplayBuffer(max_expanded_gb=SMALL)
    buffer.open(b.storage(tmp_path, spaces, compress=True))
    buffer.add([blank])
    buffer.open(b.storage(tmp_path, spaces))
    assert buffer.steps() == 100
    assert "max_expanded_gb to 1 " in refusal(tmp_path / "buffer", max_expanded_gb=SMALL)
    assert describe(OfflineDataset(str(tmp_path / "buffer"), max_expanded_gb=1))["steps"] == 100


def test_a_described_box_past_the_limit_is_refused():
    description = json.dumps(Spaces(Box(0, 1, (7,)), Discrete(2)).to_json()).replace("[7]", f"[{2**26 + 1}]")
    with pytest.raises(ValueError, match="too large"):
        Spaces.from_json(json.loads(description))


def test_too_many_inferred_choices_are_refused(tmp_path):
    arrays = {"observations": np.zeros((4, 2)), "rewards": np.zeros(4), "terminals": [0, 0, 0, 1]}
    np.savez(tmp_path / "ids.npz", **arrays, timeouts=np.zeros(4), actions=[0, 1, 100_001, 0])
    with pytest.raises(UserError, match="too many for choices"):
        OfflineDataset(str(tmp_path / "ids.npz")).spaces()
