"""Scores a policy on a fixed list of scenarios, each played to its end."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from tqdm import tqdm

from ...agent.learner import Learner, Policy
from ...data import Spaces, Timesteps, UserError
from ...data.dataset import Split
from ...data.trajectory import CORRECTED
from ...envs.multi_task import MultiTask
from ...envs.scenarios import Episode, FixedScenarios, Scenario
from ...envs.task import Task
from ..runtime.distributed import DistributedRuntime
from .collector import Collector
from .episodes import SUCCESS_KEYS, SUCCESS_ONCE
from .recording import ASSISTED, Outline, Rollout
from .robot import RobotCollector
from .vector_collector import VectorCollector

FORECASTS_AT_ONCE = 64
PLAYED = "ginrl.task="  # starts the name of the entry that says which task an episode played


def summarize(task: Task, episodes: Sequence[Episode]) -> dict[str, float]:
    """The means of the task's metrics over the episodes, and the task's own summary figures."""
    return average([metrics_of(task, episode) for episode in episodes]) | task.summary(episodes)


def metrics_of(task: Task, episode: Episode) -> dict[str, float]:
    """One episode's metrics. In a run with several tasks, one more entry says which it played."""
    metrics = {name: float(value) for name, value in task.metrics(episode).items()}
    played = episode.scenario.task
    return metrics if played is None else {**metrics, PLAYED + played: 1.0}


def average(episodes: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each metric's mean over the episodes that have it, with their number and the returns' standard deviation.

    Success is the exception: an episode that does not report it counts as a failure, if another does.

    With several tasks, each has these under 'NAME/', and a mean without a name is the mean of the tasks' means.
    """
    marks = sorted({name for metrics in episodes for name in metrics if name.startswith(PLAYED)})
    by_task = {
        mark.removeprefix(PLAYED): _pooled([metrics for metrics in episodes if mark in metrics]) for mark in marks
    }
    overall = _pooled(episodes)
    for name in overall:
        if by_task and name.startswith("mean_"):
            overall[name] = float(np.mean([own[name] for own in by_task.values() if name in own]))
    return overall | {f"{task}/{name}": value for task, own in by_task.items() for name, value in own.items()}


def _pooled(episodes: Sequence[dict[str, float]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for metrics in episodes:
        for name, value in metrics.items():
            values.setdefault(name, []).append(value)
    for name in values.keys() & {*SUCCESS_KEYS, SUCCESS_ONCE, ASSISTED, CORRECTED}:  # may be given only where above 0
        values[name] += [0.0] * (len(episodes) - len(values[name]))
    means = {f"mean_{name}": float(np.mean(each)) for name, each in values.items() if not name.startswith(PLAYED)}
    spread = {"std_return": float(np.std(values["return"]))} if "return" in values else {}
    return {"episodes": len(episodes), **means, **spread}


def first_scenarios(task: Task, split: Split, count: int, seed: int = 0) -> list[Scenario]:
    """The first `count` scenarios of a split, or all of them if it has fewer."""
    source = task.scenarios(split)
    source.begin_epoch(np.random.default_rng(seed))
    scenarios = [scenario for scenario in islice(iter(source.next, None), count) if scenario]
    if not scenarios:
        raise UserError(f"{task.name} has no '{split}' scenarios.")
    return scenarios


def scenarios_to_score(task: Task, split: Split, count: int) -> list[Scenario]:
    """The first `count` scenarios of the task, or of each of its tasks: those that a run on it alone would play."""
    if not isinstance(task, MultiTask):
        return first_scenarios(task, split, count)
    parts = task.tasks.items()
    return [replace(each, task=name) for name, part in parts for each in first_scenarios(part, split, count)]


def score_policy(
    policy: Policy,
    task: Task,
    collector: Collector | VectorCollector | RobotCollector,
    runtime: DistributedRuntime,
    split: Split,
    count: int,
    greedy: bool,
) -> tuple[dict[str, float], Rollout]:
    """Shares the scenarios out among the ranks. Each gets all episodes with their metrics, and its own outlines."""
    share = scenarios_to_score(task, split, count)[runtime.rank :: runtime.ranks]
    # This seed is the same in every evaluation, and differs from that of every rank's own policy.
    collector.reset_opponents(seed=runtime.ranks + runtime.rank)
    with tqdm(total=len(share), desc=split, leave=False, delay=2, disable=None if runtime.writes else True) as bar:
        rollout = collector.run(policy, FixedScenarios(share), greedy=greedy, on_episode=lambda _: bar.update())

    # Sorted, so that the sums round alike however the episodes were shared out.
    episodes = sorted(runtime.gather(rollout.episodes), key=lambda each: (each.scenario.seed, each.scenario.task or ""))
    metrics = summarize(task, episodes)
    if capped := sum(episode.capped for episode in episodes):
        warning = "%d of %d %s episodes had not ended after %d steps (Experiment.max_eval_steps), and were stopped."
        logging.getLogger("ginrl").warning(warning, capped, len(episodes), split, collector.max_episode_steps)
        metrics["capped_episodes"] = capped
    return metrics, replace(rollout, episodes=episodes)


def calibration(
    learner: Learner, spaces: Spaces, outlines: Sequence[Outline], runtime: DistributedRuntime
) -> dict[str, float]:
    """The mean value that the critic predicts for first steps, beside the mean discounted return that followed."""
    pairs = []
    for start in range(0, len(outlines), FORECASTS_AT_ONCE):
        some = outlines[start : start + FORECASTS_AT_ONCE]
        observations = {key: np.stack([outline.observation[key] for outline in some]) for key in spaces.leaves}
        rl2 = np.zeros((len(some), spaces.rl2_width), np.float32)
        time = np.zeros(len(some), np.int64)
        if forecast := learner.forecast(Timesteps.of(observations, rl2, time)):
            returns = [np.dot(rewards, forecast.discount ** np.arange(len(rewards))) for _, rewards, *_ in some]
            pairs += zip(forecast.values.tolist(), returns, strict=True)
    pairs = runtime.gather(pairs)
    return dict(zip(("value", "return"), np.mean(pairs, axis=0).tolist(), strict=True)) if pairs else {}
