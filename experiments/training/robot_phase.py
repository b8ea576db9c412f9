"""A phase on a robot, which plays on by itself while the loop learns, and whose every step is counted and kept."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...agent.learner import Learner
from ...data import UserError
from ...data.dataset import Split
from ..config import Config
from ..config.markers import in_phase
from ..experiment import Experiment, experiment_of
from ..rollout.episodes import SUCCESS_KEYS
from ..rollout.evaluation import average
from ..rollout.journal import Journal
from ..rollout.recording import ASSISTED, Rollout
from ..rollout.robot import Request, player, the_robot
from .collectors import LONGEST_UNCUT
from .context import RunContext
from .phase import Phase


def check_one_robot(config: Config, phases: Sequence[str]) -> None:
    """Refuses phases that would need another environment than the robot that the run opens."""
    experiments = [experiment_of(phase) for phase in phases]
    if all(each.env_mode != "robot" for each in experiments):
        return
    task = type(experiments[0].require_task("open as a robot"))
    names = ("Experiment.task", "Experiment.env_mode", f"{task.__name__}.")
    first, *others = (in_phase(config.flat(), phase) for phase in phases)
    for other in others:
        if keys := [key for key in first | other if key.startswith(names) and first.get(key) != other.get(key)]:
            raise UserError(f"A robot is opened once for the whole run, so its phases cannot differ in {keys[0]}.")


def check_robot(settings: Experiment, learner: Learner, ranks: int) -> None:
    """Refuses what a run on a robot cannot do."""
    task = settings.require_task("open as a robot")
    needs = {
        "one process": ranks == 1,
        "one task": not task.task_names,
        "a learner that learns while it plays, such as Agent": learner.overlaps,
        "Experiment.parallel_actors = 1": settings.parallel_actors == 1,
        "Experiment.dev_episodes above 0 for a stop criterion on dev": settings.dev_episodes
        or not settings.criteria.need_evaluation,
    }
    for name in ("script", "scenarios_type", "train_scenarios_per_epoch", "force_reset_train_envs_every"):
        needs[f"Experiment.{name} = None"] = getattr(settings, name) is None
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise UserError(f"Experiment.env_mode = 'robot' needs {', and '.join(unmet)}.")


class RobotPhase(Phase):
    """After a resume, the epochs take from the journal what the robot did after the checkpoint, until they catch up."""

    def __init__(self, name: str, experiment: Experiment, context: RunContext, steps_before: int = 0) -> None:
        super().__init__(name, experiment, context, steps_before)
        self._journal = Journal(context.folder.journal)
        self._steps_in_journal = self._journal.steps()

    def halt(self) -> None:
        the_robot().close()

    def _start_collecting(self, epoch: int, rng: np.random.Generator, meanwhile: bool) -> Callable[[], Rollout] | None:
        settings, start = self.settings, self.progress.env_steps
        if not (self.scenarios and settings.collects) or epoch < settings.start_collecting_at_epoch:
            return None
        steps, left = settings.timesteps(self.total_epochs - epoch, start - self._steps_before, 1)
        if start < self._steps_in_journal:
            return partial(self._journal.read, start, min(start + steps, self._steps_in_journal), self.spaces)
        policy = self.learner.policy(True, 1, int(rng.integers(2**63)))
        request = Request(start, start + steps, player(policy, self.scenarios, self.spaces), limit=start + left)
        request.greedy = settings.greedy(training=True)
        request.piece_length = settings.piece_length(rng) if settings.traj_save_len else LONGEST_UNCUT
        the_robot().send(request)
        return the_robot().receive

    def _catch_up(self) -> None:
        """Lets the open episode end, and takes in all that the epochs have not yet."""
        start = self.progress.env_steps
        if start < self._steps_in_journal:
            rest = self._journal.read(start, self._steps_in_journal, self.spaces)
        else:
            the_robot().send(Request(start, start, whole=True))
            rest = the_robot().receive()
        if rest.steps:
            trajectories, metrics = self._finish_collecting(lambda: rest)
            self.learner.observe(trajectories)
            self.logger.log(**metrics)

    def validate(self) -> None:
        """Without `dev_episodes`, the recent training episodes stand for the weights. Until they are enough, the
        latest checkpoint is the best."""
        settings, progress = self.settings, self.progress
        if settings.dev_episodes or self.finished:
            self._catch_up()
        if settings.dev_episodes:
            return super().validate()
        recent = average(progress.recent) if progress.recent else {}
        if len(progress.recent) >= settings.recent_episodes:
            self.select(recent)
        else:
            progress.dev, progress.best_epoch = recent, progress.epoch

    def _rank(self, dev: dict[str, float]) -> float | tuple[float, ...] | None:
        """What the policy did on its own comes first, since a return may owe to a person's help."""
        score = super()._rank(dev)
        successes = [dev[f"mean_{key}"] for key in sorted(SUCCESS_KEYS) if f"mean_{key}" in dev]
        on_its_own = successes[0] if successes else 1 - dev.get(f"mean_{ASSISTED}", 0.0)
        return None if score is None else (on_its_own, *np.atleast_1d(score).tolist())

    def score(self, split: Split, episodes: int, suffix: str = "") -> dict[str, float]:
        """These steps count too."""
        scoring = self.start_scoring(split, episodes)
        self.progress.env_steps += scoring.played.result()[1].steps
        return self.log_score(split, scoring, suffix)
