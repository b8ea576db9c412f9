"""Pools and their workers, driven by the real Collector."""

import os
import signal
from contextlib import closing, suppress

import psutil
import pytest
from toy_envs import Cue, Faulty, Late, Leaky, Stuck, Talkative

from ginrl.agent.policy import RandomPolicy
from ginrl.data import UserError
from ginrl.envs import GymTask, Scenario
from ginrl.envs.pool import AsyncPool, SyncPool
from ginrl.envs.runner import Failure, Step
from ginrl.envs.scenarios import SEEDS, FixedScenarios
from ginrl.experiments import config
from ginrl.experiments.experiment import Experiment
from ginrl.experiments.rollout.collector import Collector
from ginrl.experiments.rollout.evaluation import summarize
from ginrl.experiments.rollout.failures import BadStep, RestartLimit


def play(task, seeds, size=2, workers=0, steps=None, bindings=(), **options):
    spaces = task.spaces()
    if workers:
        pool = AsyncPool(task, "dev", None, spaces, size, workers, bindings=bindings)
    else:
        pool = SyncPool(task, "dev", None, spaces, size)
    with closing(pool):
        collector = Collector(pool, spaces, task.name, lambda: 1000, **options)
        return collector.run(RandomPolicy(spaces, 0), FixedScenarios(map(Scenario, seeds)), steps)


def faulty(tmp_path, **settings):
    (tmp_path / "tally").touch()
    return GymTask(Faulty, {"tally": tmp_path / "tally", **settings})


def test_the_splits_share_no_seed():
    dev, heldout, train = (SEEDS[split] for split in ("dev", "heldout", "train"))
    assert dev.stop <= heldout.start and heldout.stop <= train.start


def test_numbers_in_info_become_metrics_and_workers_hold_no_torch():
    task = GymTask(Talkative)
    episodes = play(task, range(4), size=4, workers=2).episodes
    metrics = summarize(task, episodes)
    assert {key[5:] for key in metrics if "mean_" in key} == {"7", "bonus", "torch", "process", "return", "length"}
    assert (metrics["mean_bonus"], metrics["mean_torch"]) == (4, 0)
    processes = {int(episode.info["process"]) for episode in episodes}
    assert len(processes - {os.getpid()}) == 2
    for process in processes:
        with pytest.raises(ProcessLookupError):
            os.kill(process, 0)


def test_an_overwritten_array_is_stored_step_by_step():
    for trajectory in play(GymTask(Cue), range(3)).trajectories:
        assert trajectory.observations["observation"][:, 1].tolist() == list(range(len(trajectory) + 1))


def test_a_binding_reaches_a_module_that_the_worker_imports_late():
    loaded = config.load([], ["import toy_simulator", "late_prize.value = 7.0"])
    rollout = play(Late(), range(4), workers=1, bindings=loaded.for_workers())
    assert {reward for trajectory in rollout.trajectories for reward in trajectory.rewards} == {0, 7}


@pytest.mark.parametrize(
    "fault, workers, shown",
    [("raise", 0, "ZeroDivisionError"), ("raise", 1, "toy_envs.py"), ("die", 1, "died with exit code 7")],
)
def test_a_failed_episode_is_played_again_and_finished_ones_are_kept(fault, workers, shown, tmp_path, caplog):
    rollout = play(faulty(tmp_path, fault=fault, first_seed=3), range(5), workers=workers)
    assert sorted((t.scenario, len(t)) for t in rollout.trajectories) == [(seed, 3) for seed in range(5)]
    assert shown in caplog.text


def test_a_hung_worker_is_replaced(tmp_path):
    task = faulty(tmp_path, fault="hang")
    with closing(AsyncPool(task, "dev", None, task.spaces(), 1, 1)) as pool:
        pool.run({0: Scenario(0)})
        pool.run({0: 0})
        hung, pool.timeout = pool.workers[0].process, 0.3
        assert pool.run({0: 0}) == {0: Failure("Its worker gave no answer for 0.3 s (Experiment.env_timeout).")}
        assert hung.poll() is not None
        pool.timeout = 300
        assert pool.run({0: Scenario(0)}) == {0: Step()}


def test_a_hung_worker_takes_its_simulator_with_it(tmp_path):
    task = faulty(tmp_path, fault="hang in a child")
    with closing(AsyncPool(task, "dev", None, task.spaces(), 1, 1)) as pool:
        pool.run({0: Scenario(0)})
        pool.run({0: 0})
        pool.timeout = 2
        assert isinstance(pool.run({0: 0})[0], Failure)
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(int((tmp_path / "child").read_text()))
            assert not psutil.wait_procs([child], timeout=5)[1] or child.status() == psutil.STATUS_ZOMBIE


def test_restarts_are_bounded_and_the_error_shows_the_traceback(tmp_path):
    with pytest.raises(UserError, match=r"(?s)seed 0, step 2.*after 3 restarts.*Traceback.*the simulator broke"):
        play(faulty(tmp_path, times=99), [0])
    assert (tmp_path / "tally").read_text() == "xxxx"


def test_episodes_that_end_beside_a_dying_one_do_not_excuse_it():
    task = GymTask(Faulty, {"fault": "die", "lengths": (3, 1)})  # only seed 0 lives to see the fault
    with pytest.raises(UserError, match=r"seed 0.*after 1 restarts"):
        play(task, [0, *range(1, 99, 2)], workers=1, steps=8, max_restarts=1)


def test_a_dead_worker_is_blamed_on_the_episode_that_it_was_running(caplog):
    with pytest.raises(UserError, match=r"seed 5, step 2.*after 1 restarts"):
        play(GymTask(Faulty, {"fault": "die", "first_seed": 5}), range(8), size=8, workers=1, max_restarts=1)
    assert "seed 5" in caplog.text


def test_a_simulator_that_wears_out_names_the_workers_and_finishes_with_more_of_them():
    task = GymTask(Leaky, {"lengths": (3,)})
    with pytest.raises(UserError, match="Experiment.env_workers"):
        play(task, range(4), size=4, workers=1, max_restarts=1)
    assert len(play(task, range(4), size=4, workers=2, max_restarts=1).episodes) == 4


def test_episodes_are_not_charged_for_their_neighbours_while_some_end():
    limit = RestartLimit(1)
    for culprit in (1, 2):
        assert limit.count({0: Failure("lost", bystander=True), culprit: Failure("lost")}) == culprit
        limit.forget(culprit)
    limit.count({0: Failure("lost", bystander=True), 1: Failure("lost")})
    with pytest.raises(BadStep, match="no episode has ended"):
        limit.count({0: Failure("lost", bystander=True), 2: Failure("lost")})


def test_an_environment_that_never_starts_meets_the_timeout():
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(UserError, match=r"Stuck did not start within 0.2 s \(Experiment.env_timeout\).*toy_envs.py"):
        Experiment(task=GymTask(Stuck), env_timeout=0.2).find_spaces()
    assert Experiment(task=GymTask(Cue), env_timeout=1e999).find_spaces().action_space == Cue.action_space
    assert signal.getsignal(signal.SIGALRM) == handler and not signal.getitimer(signal.ITIMER_REAL)[0]


@pytest.mark.parametrize(
    "fault, cause",
    [("nan", "holds nan"), ("huge", "reward is 1e"), ("shape", r"shape \(5,\)"), ("old", "`step` must return")],
)
def test_a_bad_answer_names_the_environment_seed_and_step(fault, cause):
    with pytest.raises(UserError, match=rf"Faulty \(seed 5, step 2\).*{cause}"):
        play(GymTask(Faulty, {"fault": fault, "first_seed": 5}), [4, 5])
