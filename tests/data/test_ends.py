"""Flags and row orders that would give other episodes than were recorded."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ginrl.data import OfflineDataset, UserError
from ginrl.data.datasets.inspection import describe

from . import builders as b

EQUAL = [b.episode(8, seed=seed, terminated=True) for seed in range(4)]
ROWS = b.flat(EQUAL)
LAST = ROWS["terminals"]
UNFLAGGED = {name: rows for name, rows in ROWS.items() if name not in ("terminals", "timeouts")}


def facts(path, **settings):
    return describe(OfflineDataset(str(path), **settings))


def write_flagged_at_the_limit(layout, folder):
    path = folder / "data"
    if layout == "one file each":
        path.mkdir()
        for number, episode in enumerate(EQUAL):
            b.write_npz(path / f"{number}.npz", b.flat([episode]))
        return path
    if layout == "rllib":
        return b.write_lines(path, [{k: v for k, v in s.items() if k != "truncateds"} for s in b.rllib_steps(EQUAL)])
    flags = {
        "terminals": {"terminals": LAST},
        "timeouts never set": {"terminals": LAST, "timeouts": LAST & False},
        "both set": {"terminals": LAST, "timeouts": LAST},
        "d3rlpy": {"terminals": LAST, "episode_terminals": LAST},
    }
    return b.write_hdf5(path, UNFLAGGED | flags[layout])


@pytest.mark.parametrize("layout", ["terminals", "timeouts never set", "both set", "d3rlpy", "rllib", "one file each"])
def test_a_flag_at_the_time_limit_is_a_truncation_once_the_limit_is_bound(layout, tmp_path, caplog):
    path = write_flagged_at_the_limit(layout, tmp_path)
    assert facts(path, max_episode_steps=8)["endings"]["truncated"] == 4
    assert facts(path, max_episode_steps=9)["endings"]["terminated"] == 4
    assert not caplog.text
    assert facts(path)["endings"]["terminated"] == 4
    assert caplog.text.count("OfflineDataset.max_episode_steps = 8") == 1


def test_a_file_that_marks_its_time_limits_is_believed(tmp_path, caplog):
    path = b.write_npz(tmp_path / "a.npz", b.flat([*EQUAL, b.episode(8)]))
    assert facts(path)["endings"]["terminated"] == facts(path, max_episode_steps=8)["endings"]["terminated"] == 4
    assert not caplog.text


@pytest.mark.parametrize("role", ["terminals", "dones"])
def test_a_flag_that_stays_on_is_named_with_the_binding_that_ignores_it(role, tmp_path, caplog):
    path = b.write_npz(tmp_path / "a.npz", UNFLAGGED | {role: np.arange(32) % 8 >= 5, "timeouts": LAST})
    columns = {role: None, "terminals": None}
    assert facts(path, columns=columns)["episodes"] == 4 and not caplog.text
    assert facts(path)["episodes"] == 12
    [warning] = caplog.messages
    assert "8 of 12 episodes have one step" in warning and f"OfflineDataset.columns = {columns}" in warning


@pytest.mark.parametrize("lengths", [[1] * 9, [1] * 7 + [2, 2, 3]])
def test_episodes_that_really_are_that_short_get_no_warning(lengths, tmp_path, caplog):
    episodes = [b.episode(steps, seed=seed, terminated=True) for seed, steps in enumerate(lengths)]
    assert facts(b.write_npz(tmp_path / "a.npz", b.flat(episodes)))["episodes"] == len(lengths)
    assert not caplog.text


@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation(32), np.arange(32).reshape(4, 8).T.ravel()])
def test_shuffled_or_interleaved_rows_get_one_warning(order, tmp_path, caplog):
    facts(b.write_npz(tmp_path / "a.npz", {name: rows[order] for name, rows in ROWS.items()}))
    [warning] = caplog.messages
    assert "out of order" in warning and "no context" in warning


@pytest.mark.parametrize("actions", [np.arange(32) % 3 * 1.0, np.eye(3)[np.arange(32) % 3]])
def test_whole_floats_get_a_warning_until_the_kind_of_action_is_bound(actions, tmp_path, caplog):
    path = str(b.write_npz(tmp_path / "a.npz", ROWS | {"actions": actions}))
    assert OfflineDataset(path, max_episode_steps=8, action_kind="discrete").spaces().action_space == Discrete(3)
    assert isinstance(OfflineDataset(path, max_episode_steps=8, action_kind="continuous").spaces().action_space, Box)
    assert b.opened(tmp_path / "a.npz", max_episode_steps=8).steps() == 32  # the environment's space decides
    assert not caplog.text
    assert isinstance(OfflineDataset(path, max_episode_steps=8).spaces().action_space, Box)
    assert "all are whole numbers. Bind OfflineDataset.action_kind" in caplog.text


def test_the_kind_of_action_can_make_integers_continuous_but_rounds_nothing(tmp_path):
    path = b.write_npz(tmp_path / "a.npz", ROWS)
    assert facts(path, action_kind="continuous")["action_space"].startswith("Box")
    with pytest.raises(UserError, match="fractional actions"):
        facts(b.write_npz(path, ROWS | {"actions": ROWS["actions"] + 0.5}), action_kind="discrete")
