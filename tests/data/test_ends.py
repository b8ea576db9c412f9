"""Flags and row orders that would give other episodes than were recorded."""

from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ginrl.data import OfflineDataset, UserError
from ginrl.data.datasets.inspection import describe
from ginrl.data.datasets.task_labels import trajectories_in
from ginrl.envs import GymTask
from ginrl.experiments import Experiment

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
        "d3rlpy": {"terminals": LAST, "episode_terminals": LAST, "version": "1.0"},
    }
    return b.write_hdf5(path, UNFLAGGED | flags[layout])


@pytest.mark.parametrize("layout", ["terminals", "timeouts never set", "both set", "d3rlpy", "rllib", "one file each"])
def test_a_flag_at_the_time_limit_is_a_truncation_once_the_limit_is_bound(layout, tmp_path, caplog):
    path = write_flagged_at_the_limit(layout, tmp_path)
    assert facts(path, max_episode_steps=8)["endings"]["truncated"] == 4
    assert facts(path, max_episode_steps=9)["endings"]["terminated"] == 4
    assert not caplog.text
    assert facts(path, quirks={"time_limit": False})["endings"]["terminated"] == 4
    if layout in ("terminals", "rllib"):
        with pytest.raises(UserError, match="done after exactly 8 steps.*max_episode_steps = 8"):
            facts(path)
    else:  # it has a flag for each kind of ending
        assert facts(path)["endings"]["terminated"] == 4
        with pytest.raises(UserError, match="max_episode_steps = 8"):
            endings(path, limit=8)


def endings(path, limit, **settings):
    """Each episode's length, and whether it terminated, as a run reads it in an environment with that time limit."""
    dataset = OfflineDataset(str(path), **settings)
    dataset.open(b.storage(path.parent, time_limits={None: limit}))
    return [(len(t), t.terminated) for t in trajectories_in(dataset._blocks())]


def with_dones(path, lengths):
    arrays = b.flat(b.episodes(lengths))
    return b.write_npz(path, {"dones": arrays.pop("terminals") | arrays.pop("timeouts")} | arrays)


def test_a_done_at_the_environments_limit_is_a_truncation(tmp_path):
    assert endings(with_dones(tmp_path / "a", [3, 7, 6]), limit=7) == [(3, True), (7, False), (6, True)]


def test_a_run_tells_its_data_of_the_environments_limit(tmp_path):
    experiment = Experiment(task=GymTask("Pendulum-v1"))
    arrays = b.flat(b.episodes([3, 200], b.TORQUE))
    path = b.write_npz(tmp_path / "a", {"dones": arrays.pop("terminals") | arrays.pop("timeouts")} | arrays)
    dataset = OfflineDataset(str(path))
    dataset.open(experiment.storage(b.TORQUE, tmp_path, tmp_path, False, {}))
    assert [t.terminated for t in trajectories_in(dataset._blocks())] == [True, False]


def test_dones_that_pile_up_at_a_round_length_are_its_time_limit(tmp_path, caplog):
    path = with_dones(tmp_path / "a", [50, 100, 3, 100])
    assert endings(path, limit=500) == [(50, True), (100, False), (3, True), (100, False)]
    assert facts(path)["endings"]["truncated"] == 2 and "after 100 steps" in facts(path)["notes"] and not caplog.text
    assert facts(path, quirks={"time_limit": False})["endings"]["truncated"] == 0
    with pytest.raises(UserError, match="max_episode_steps = 100"):
        endings(path, limit=None)  # this environment has none


@pytest.mark.parametrize("sign", ["a prize at the end", "a clock"])
def test_a_round_length_is_no_time_limit_where_the_data_shows_an_end(tmp_path, sign):
    arrays = b.flat(b.episodes([50, 3, 50, 50]), with_next=False)
    dones = arrays.pop("terminals") | arrays.pop("timeouts")
    if sign == "a clock":
        arrays["observations"][:, 0] = np.concatenate([1 - np.arange(steps) / 50 for steps in (50, 3, 50, 50)])
    else:
        arrays["rewards"] = np.float32(np.arange(153) == 49)
    path = b.write_npz(tmp_path / "a", {"dones": dones} | arrays)
    for read in (facts, partial(endings, limit=500)):
        with pytest.raises(UserError, match="max_episode_steps = 50.*'time_limit': False"):
            read(path)
    assert facts(path, quirks={"time_limit": False})["endings"]["terminated"] == 4


def test_one_round_length_under_the_environments_limit_may_be_its_horizon_and_is_refused(tmp_path):
    path = with_dones(tmp_path / "a", [50] * 3)
    with pytest.raises(UserError, match="max_episode_steps = 50.*'time_limit': False"):
        endings(path, limit=500)
    assert endings(path, limit=500, quirks={"time_limit": False}) == [(50, True)] * 3


def test_stable_baselines_episodes_terminate_unless_they_reach_the_limit(tmp_path):
    arrays = b.flat(b.episodes([3, 7, 6]), with_next=False)
    arrays["episode_starts"] = np.roll(arrays.pop("terminals") | arrays.pop("timeouts"), 1)
    assert endings(b.write_npz(tmp_path / "a", arrays), limit=7) == [(3, True), (6, False), (6, True)]


def test_an_episode_past_the_environments_limit_is_refused_where_no_flag_marks_that(tmp_path):
    arrays = b.flat(b.episodes([3, 7, 6]), with_next=False)
    del arrays["timeouts"]
    path = b.write_npz(tmp_path / "a", {"dones": arrays.pop("terminals")} | arrays)
    with pytest.raises(UserError, match="longer than the environment's 7 steps.*max_episode_steps"):
        endings(path, limit=7)
    assert endings(path, limit=7, max_episode_steps=7) == [(3, True), (6, False), (6, True)]


def test_a_file_that_marks_its_time_limits_is_believed(tmp_path, caplog):
    path = b.write_npz(tmp_path / "a.npz", b.flat([*EQUAL, b.episode(8)]))
    assert facts(path)["endings"]["terminated"] == facts(path, max_episode_steps=8)["endings"]["terminated"] == 4
    assert not caplog.text


@pytest.mark.parametrize("role", ["terminals", "dones"])
def test_a_flag_that_stays_on_is_named_with_the_binding_that_ignores_it(role, tmp_path, caplog):
    path = b.write_npz(tmp_path / "a.npz", UNFLAGGED | {role: np.arange(32) % 8 >= 5, "timeouts": LAST})
    columns = {role: None, "terminals": None}
    assert facts(path, columns=columns)["episodes"] == 4 and not caplog.text
    assert facts(path, quirks={"flag_stays_on": False})["episodes"] == 12
    with pytest.raises(UserError, match=f"8 of 12 episodes have one step.*OfflineDataset.columns = {columns}"):
        facts(path)


@pytest.mark.parametrize("lengths", [[1] * 9, [1] * 7 + [2, 2, 3]])
def test_episodes_that_really_are_that_short_get_no_warning(lengths, tmp_path, caplog):
    episodes = [b.episode(steps, seed=seed, terminated=True) for seed, steps in enumerate(lengths)]
    assert facts(b.write_npz(tmp_path / "a.npz", b.flat(episodes)))["episodes"] == len(lengths)
    assert not caplog.text


@pytest.mark.parametrize("order", [np.random.default_rng(0).permutation(32), np.arange(32).reshape(4, 8).T.ravel()])
def test_shuffled_or_interleaved_rows_are_refused(order, tmp_path):
    path = b.write_npz(tmp_path / "a.npz", {name: rows[order] for name, rows in ROWS.items()})
    with pytest.raises(UserError, match="out of order.*no context"):
        facts(path)
    assert facts(path, quirks={"shuffled_rows": False})["transitions"] == 32


@pytest.mark.parametrize("actions", [np.arange(32) % 3 * 1.0, np.eye(3)[np.arange(32) % 3]])
def test_whole_floats_are_refused_until_the_kind_of_action_is_bound(actions, tmp_path, caplog):
    path = str(b.write_npz(tmp_path / "a.npz", ROWS | {"actions": actions}))
    assert OfflineDataset(path, max_episode_steps=8, action_kind="discrete").spaces().action_space == Discrete(3)
    assert isinstance(OfflineDataset(path, max_episode_steps=8, action_kind="continuous").spaces().action_space, Box)
    assert b.opened(tmp_path / "a.npz", max_episode_steps=8).steps() == 32  # the environment's space decides
    assert not caplog.text
    with pytest.raises(UserError, match="all are whole numbers.*OfflineDataset.action_kind"):
        OfflineDataset(path, max_episode_steps=8).spaces()


def test_the_kind_of_action_can_make_integers_continuous_but_rounds_nothing(tmp_path):
    path = b.write_npz(tmp_path / "a.npz", ROWS)
    assert facts(path, action_kind="continuous")["action_space"].startswith("Box")
    with pytest.raises(UserError, match="fractional actions"):
        facts(b.write_npz(path, ROWS | {"actions": ROWS["actions"] + 0.5}), action_kind="discrete")
