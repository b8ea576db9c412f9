"""Estimates a run's time and memory on this machine, from a second of each phase's real steps and updates."""

import copy
import math
import resource
import sys
from dataclasses import dataclass, field
from itertools import pairwise
from time import perf_counter

import gin
import numpy as np
import psutil
import torch

from ...agent.learner import Decision, Learner, Policy
from ...agent.policy import RandomPolicy
from ...data import ReplayBuffer, Spaces, Timesteps, Trajectory
from ...data.datasets.mixture import members_of
from ...data.storage.disk_overflow import GB
from ...envs.scenarios import GroupedScenarios
from ..experiment import Experiment
from ..loading.opponents import load_opponent
from ..rollout.robot import RobotCollector
from ..run_settings import Run
from ..runtime.memory import capacity
from .context import RunContext
from .display import duration

SECONDS = 1.0  # of playing, and again of learning
UPDATES = 7  # that a trial epoch asks for; a learner whose work follows its experience makes another number
MOST_UPDATES = 200
MOST_WAITED_STEPS = 100_000  # the trial's experience is repeated for a learner that waits for more


@dataclass
class Play:
    """What playing for a moment has shown."""

    start_seconds: float = 0.0  # of a pool
    call_seconds: float = 0.0  # of the policy, for all environments at once
    step_seconds: float = 0.0  # of one environment
    steps: int = 0
    episode_steps: float = 0.0  # to be expected over the run
    worker_bytes: int = 0
    trajectories: list[Trajectory] = field(default_factory=list)

    def seconds(self, steps: float, at_once: int) -> float:
        return steps * (self.step_seconds + self.call_seconds / at_once)


@dataclass
class Timed:
    policy: Policy
    calls: int = 0
    seconds: float = 0.0

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        started = perf_counter()
        decision = self.policy.act(slots, steps, greedy)
        self.calls += 1
        self.seconds += perf_counter() - started
        return decision


def estimate(run: Run, context: RunContext) -> list[str]:
    """A line about each phase's time, and one about the whole run."""
    lines, total, buffer, workers = [], 0.0, 0.0, 0
    for name in run.phases:
        try:
            with gin.config_scope([name]):
                if (settings := Experiment()).env_mode == "robot":
                    return ["The time is not estimated, since the robot would have to move."]
                seconds, stored, in_workers = _estimate_phase(settings, context)
        except Exception as error:  # a user's part may not bear the trial's short, repeated experience
            return [f"The time cannot be estimated, since a trial of '{name}' failed: {error!r}"]
        parts = ", ".join(f"{duration(each)} to {activity}" for activity, each in seconds.items() if each)
        lines.append(f"{name}: about {duration(sum(seconds.values()))}" + (f" ({parts})" if parts else ""))
        total, buffer, workers = total + sum(seconds.values()), buffer + stored, max(workers, in_workers)

    own = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    memory = f"{(own + workers + buffer) / GB:,.1f} of {capacity(torch.device('cpu')) / GB:,.0f} GB of memory"
    if (device := context.runtime.device).type == "cuda":
        memory += f", and {torch.cuda.max_memory_reserved(device) / GB:,.1f} of {capacity(device) / GB:,.0f} on the GPU"
    whole = f"On this machine the run takes about {duration(total)} and {memory}."
    return [*lines, f"{whole} An early stop or compiled updates shorten it."]


def _estimate_phase(settings: Experiment, context: RunContext) -> tuple[dict[str, float], float, int]:
    """The seconds of each activity, the bytes of the experience that is kept, and those of the workers."""
    spaces = settings.find_spaces()
    settings.data._join_run(context.cache, context.folder.cache)
    settings.open_for_trial(spaces, context.folder.scratch, context.cache)
    short = copy.copy(settings)
    short.train_batches_per_epoch, short.start_learning_at_epoch = UPDATES * settings.batches_per_update, 0
    short.updates_per_step = None
    learner = short.make_learner(spaces, context.runtime)
    learner.begin_epoch(0, np.random.default_rng(0))
    play = _play(settings, spaces, learner, context) if settings.task else Play()

    epoch_steps = settings.train_timesteps_per_epoch * settings.parallel_actors
    if settings.train_scenarios_per_epoch:
        epoch_steps = settings.train_scenarios_per_epoch * settings.group_size * play.episode_steps
    epochs = settings.epochs
    if settings.step_budget is not None:
        epochs = settings.start_collecting_at_epoch + math.ceil(settings.step_budget / epoch_steps)
    epochs = min(epochs, settings.criteria.epochs_left(0, 0, epoch_steps))
    steps = max(epochs - settings.start_collecting_at_epoch, 0) * epoch_steps

    learning = 0.0
    if settings.learns:
        plays_itself = settings.collects and settings.script is None
        if not (plays_itself or settings.data.steps()):  # in place of what an earlier phase, or a script, will record
            settings.data.add(play.trajectories, protected=True)
        updates, each = _learn(short, learner, play.trajectories if plays_itself else [], context)
        planned = settings.updates_per_epoch(context.runtime.ranks)
        in_an_epoch = planned if updates == UPDATES else updates * epoch_steps / max(play.steps, 1)
        learning = max(epochs - settings.start_learning_at_epoch, 0) * in_an_epoch * each

    scoring = [(1 + math.ceil(epochs / settings.val_interval), settings.dev_episodes)]
    scoring += [(1 + settings.score_last, settings.heldout_episodes)] * settings.score_heldout
    tasks = len(settings.task.task_names) or 1 if settings.task else 0
    evaluating = sum(
        play.start_seconds + times * play.seconds(tasks * n * play.episode_steps, min(n, settings.actors("dev")))
        for times, n in scoring
    )
    collecting = play.start_seconds + play.seconds(steps, settings.parallel_actors) if steps else 0.0
    seconds = {"collect": collecting, "learn": learning, "evaluate": evaluating}
    return seconds, _kept_bytes(settings, play, steps, epoch_steps), play.worker_bytes * (len(scoring) + bool(steps))


def _play(settings: Experiment, spaces: Spaces, learner: Learner, context: RunContext) -> Play:
    task, actors = settings.require_task("play in"), settings.parallel_actors
    scenarios = task.scenarios("train")
    scenarios.begin_epoch(np.random.default_rng(0))
    acting = RandomPolicy(spaces, 0) if settings.script else learner.policy(True, settings.slots("train"))
    if settings.group_size > 1:  # such a learner needs whole groups
        scenarios = GroupedScenarios(scenarios, 1, settings.group_size)

    opened = perf_counter()
    script, whole = settings.task_script, lambda: math.inf
    with settings.collector("train", spaces, context.bindings, script, whole, True, load_opponent) as collector:
        assert not isinstance(collector, RobotCollector)  # no trial moves a robot
        first = collector.run(acting, scenarios, steps=1)
        policy, parts, started = Timed(acting), [], perf_counter()
        at_a_time, most = (None, 1) if settings.group_size > 1 else (1, settings.train_timesteps_per_epoch or 1000)
        while len(parts) < most and perf_counter() - started < SECONDS:
            parts.append(collector.run(policy, scenarios, at_a_time))
        elapsed, steps = perf_counter() - started, sum(part.steps for part in parts)
        trajectories = [each for part in (first, *parts) for each in part.trajectories] + collector.flush()
        workers = sum(child.memory_full_info().uss for child in psutil.Process().children(recursive=True))

    # Episodes may well grow longer as the policy learns, so the guess lies halfway to their limit.
    ended = [episode.length for part in (first, *parts) for episode in part.episodes]
    guesses = [float(np.mean(ended))] if ended else []
    guesses += [min(task.time_limit, settings.episode_cap())] if task.time_limit else []
    return Play(
        start_seconds=started - opened,
        call_seconds=policy.seconds / max(policy.calls, 1),
        step_seconds=(elapsed - policy.seconds) / max(steps, 1),
        steps=first.steps + steps,
        episode_steps=float(np.mean(guesses or [steps / actors + 1])),
        worker_bytes=workers,
        trajectories=trajectories,
    )


def _learn(settings: Experiment, learner: Learner, fresh: list[Trajectory], context: RunContext) -> tuple[int, float]:
    """How many updates the learner makes in a trial epoch, and the seconds of one."""
    optim = settings.make_optim(learner, context.runtime)
    update = optim.update
    optim.update = lambda loss, then, compile: update(loss, then, False)  # compiling would take a minute

    def epoch(experience: list[Trajectory]) -> list[float]:
        times = [perf_counter()]
        for _ in learner.learn(experience, optim):
            optim.skipped()  # waits for the device
            times.append(perf_counter())
        return [after - before for before, after in pairwise(times)]

    started = perf_counter()
    repeats = range(1 + MOST_WAITED_STEPS // max(sum(map(len, fresh)), 1) if fresh else 1)
    gaps = next(filter(None, (epoch(fresh) for _ in repeats)), [])
    updates = len(gaps)
    while gaps and perf_counter() - started < SECONDS and len(gaps) < MOST_UPDATES:
        gaps += epoch(fresh)
    if updates == UPDATES:  # the first also takes in the experience, which in so short an epoch would count too often
        del gaps[::UPDATES]
    return updates, sum(gaps) / max(len(gaps), 1)


def _kept_bytes(settings: Experiment, play: Play, steps: float, epoch_steps: float) -> float:
    arrays = [array for each in play.trajectories for array in (*each.observations.values(), each.actions)]
    per_step = sum(array.nbytes for array in arrays) / max(play.steps, 1)
    buffers = [each for each in members_of(settings.data) if isinstance(each, ReplayBuffer) and each.steps()]
    kept = min(steps, settings.dset_max_size * min(play.episode_steps, settings.traj_save_len or math.inf))
    return per_step * min(steps, epoch_steps) + sum(min(per_step * kept, each.memory_cap_gb * GB) for each in buffers)
