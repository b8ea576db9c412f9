"""A run keeps a copy of many small files, and uses it only while they are unchanged."""

import io
import os
from functools import partial

import numpy as np
import pytest
import tqdm

from ginrl.data import MixtureOfDatasets, OfflineDataset, save_trajectory
from ginrl.data.readers import native
from ginrl.data.storage import resume_cache

from . import builders as b


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Opens the data as a new process of one run would. Returns the dataset, and how many files were parsed."""
    monkeypatch.setattr(resume_cache, "FEWEST_FILES", 5)
    for i, t in enumerate(b.episodes([3, 4, 2, 5, 3, 4])):
        if i > 3:
            t.action_known, t.extras = np.arange(len(t)) > 0, {"cost": np.ones(len(t))}
        if i % 2:
            t.first_step, t.first_rl2, t.agent, t.episode, t.scenario = 7, np.ones(4, np.float32), "é", i, 2**62
        # The first file states no spaces, so finding them takes a pass over all.
        save_trajectory(tmp_path / f"data/{i}.npz", t, b.CHOICE if i else None)
    parsed = []
    monkeypatch.setattr(
        native, "read", lambda path, arrays, read=native.read: parsed.append(path) or read(path, arrays)
    )

    def start(spaces=None, writes=True, **bindings):
        parsed.clear()
        cache = {}
        for _ in ("one phase", "another"):
            dataset = MixtureOfDatasets([OfflineDataset(str(tmp_path / "data"), **bindings)])
            dataset._join_run(cache, tmp_path / "kept")
            dataset.open(b.storage(tmp_path, spaces or dataset.spaces(), cache=cache, writes=writes))
        return dataset, len(parsed)

    return start


@pytest.mark.parametrize("spaces", [None, b.CHOICE])
def test_a_resume_parses_nothing_and_gets_the_same(start, spaces):
    first, parsed = start(spaces)
    assert parsed == (6 if spaces else 13)
    second, parsed = start(spaces)
    assert parsed == 0
    b.assert_same(b.held(second), b.held(first))
    b.assert_same(b.batch(second), b.batch(first))
    assert second.metrics() == first.metrics()


def test_a_changed_file_of_the_same_size_and_time_is_noticed(start, tmp_path):
    path = tmp_path / "data/0.npz"
    save_trajectory(path, b.episode(3), b.CHOICE)
    start(b.CHOICE)
    before = path.stat()
    save_trajectory(path, changed := b.episode(3, seed=99), b.CHOICE)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert changed.rewards[0] in [t.rewards[0] for t in b.held(start(b.CHOICE)[0])]


def test_other_settings_or_spaces_read_the_files(start):
    start(b.CHOICE)
    assert start(b.CHOICE, clip_actions=True)[1] == 6
    assert start(b.Spaces(b.Box(-9, 9, (3,)), b.Discrete(3)))[1] == 6


def test_a_damaged_copy_is_rewritten_and_a_check_writes_none(start, tmp_path, caplog):
    start(writes=False)
    assert not (tmp_path / "kept").exists()
    first, _ = start()
    [path] = (tmp_path / "kept").iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    b.assert_same(b.batch(start()[0]), b.batch(first))
    assert "is damaged" in caplog.text and start()[1] == 0


def test_a_slow_folder_shows_a_progress_bar(start, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def at_once(real, *arguments, **options):
        return real(*arguments, **options | {"delay": 0, "file": terminal})

    terminal = Terminal()
    monkeypatch.setattr(tqdm, "tqdm", partial(at_once, tqdm.tqdm))
    start(b.CHOICE)
    assert "Reading data" in terminal.getvalue()
    assert "/6 " in terminal.getvalue()
