import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text

from ginrl.data import (
    FreeText,
    OfflineDataset,
    ReplayBuffer,
    Sampling,
    Spaces,
    Storage,
    Trajectory,
    UserError,
    save_trajectory,
)
from ginrl.data.datasets.inspection import convert, describe
from ginrl.data.storage.disk_overflow import DiskRows

SPACES = Spaces(Dict(page=FreeText(), goal=Text(9, charset="abc")), FreeText())
PAGES = ["", "naïve 中文 🙂", "a\nb\0", "{0} $x <|im_end|>"]
ACTIONS = ["go[é]", "", "12"]


def episode():
    extras = {"tokens": np.arange(6).reshape(3, 2)}
    return Trajectory.from_arrays({"page": PAGES, "goal": ["abc"] * 4}, ACTIONS, [0, 0, 1], True, extras=extras)


def test_text_spaces_survive_json_and_take_only_strings():
    again = Spaces.from_json(json.loads(json.dumps(SPACES.to_json())))
    assert again.observation_space == SPACES.observation_space and again.action_space.contains("中")
    assert again.flatten({"page": PAGES[2], "goal": "a"})["page"].item() == PAGES[2]
    with pytest.raises(UserError, match="does not fit"):
        again.flatten({"page": None, "goal": "a"})
    with pytest.raises(UserError, match="@LanguageAgent"):
        _ = again.inputs


@pytest.mark.parametrize("space", [Text(3, charset="xy"), Text(40, min_length=30), FreeText()])
def test_random_text_lies_in_its_space(space):
    codec = Spaces(FreeText(), space).actions
    assert all(map(space.contains, codec.decode(codec.random(np.random.default_rng(0), 5))))


@pytest.mark.parametrize("cap", [8.0, 0.0])
@pytest.mark.parametrize("source", ["files", "buffer"])
def test_text_comes_back_as_it_was_from_files_and_from_past_the_memory_cap(source, cap, tmp_path):
    storage = Storage(SPACES, tmp_path, tmp_path / "scratch")
    first = ReplayBuffer()
    first.open(storage)
    first.add([episode(), episode()])
    dataset = ReplayBuffer(None, cap) if source == "buffer" else OfflineDataset(tmp_path / "fifo", memory_cap_gb=cap)
    dataset.open(storage)
    for t, *_ in dataset.sample(np.random.default_rng(0), 6, Sampling(3)):
        assert isinstance(t.observations["page"], DiskRows) == (cap == 0)
        assert (t.observations["page"][:].tolist(), t.observations["page"][1:3].tolist()) == (PAGES, PAGES[1:3])
        assert t.actions.tolist() == ACTIONS and t.extras["tokens"][2, 1] == 5


def test_a_file_of_text_has_its_version_holds_no_pickle_and_converts(tmp_path):
    save_trajectory(tmp_path / "a.npz", episode())
    arrays = dict(np.load(tmp_path / "a.npz", allow_pickle=False))
    assert json.loads(arrays["ginrl"].item())["version"] == 1
    facts = describe(OfflineDataset(tmp_path / "a.npz"))
    assert (facts["steps"], facts["action_space"]) == (3, "FreeText()")
    assert convert(OfflineDataset(tmp_path / "a.npz"), tmp_path / "out") == facts


@pytest.mark.parametrize("content", [b'["a", "b"', b'["a", 1, "c"]', b"\xff", b'[["a"], ["b"], ["c"]]', b'"a"', b"{}"])
def test_damaged_text_is_refused(content, tmp_path):
    path = tmp_path / "a.npz"
    save_trajectory(path, episode(), SPACES)
    np.savez(path, **dict(np.load(path)) | {"_TEXT_raw_actions": np.frombuffer(content, np.uint8)})
    with pytest.raises(UserError, match="a.npz"):
        describe(OfflineDataset(path))


def test_text_and_numbers_do_not_mix(tmp_path):
    with pytest.raises(UserError, match="some are text and some numbers"):
        Trajectory.from_arrays(PAGES, [0, 1, 0], [0, 0, 1])
    with pytest.raises(UserError, match="not all text"):
        Trajectory.from_arrays(PAGES, ["a", None, "b"], [0, 0, 1])
    save_trajectory(tmp_path / "a.npz", episode())
    numbers = Spaces(Dict(page=Box(0, 1, ()), goal=Discrete(2)), Discrete(2))
    with pytest.raises(UserError, match="one is text, and the other numbers"):
        OfflineDataset(tmp_path / "a.npz").open(Storage(numbers, tmp_path, tmp_path))
