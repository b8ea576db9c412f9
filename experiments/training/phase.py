"""One phase of a run: its parts, and the steps that the training loop takes with them."""

import logging
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch

from ...data import Trajectory, UserError
from ...data.dataset import Split
from ...data.trajectory import CORRECTED
from ...envs import Episode, Task
from ..experiment import Experiment
from ..metrics.logger import MetricsLogger, Progress
from ..metrics.normalized import normalized_scores
from ..rollout.evaluation import average, calibration, metrics_of
from ..rollout.recording import ASSISTED, Rollout
from ..rollout.versus_data import Stretch, fixed_stretches, versus_data
from ..storage.dev_episodes import DevEpisodes
from .collectors import PhaseCollectors, Scored
from .context import RunContext
from .display import ProgressDisplay
from .held_out import HeldOut
from .incoming import in_units

log = logging.getLogger("ginrl")
MetricGroups = dict[str, dict[str, float]]  # logged as '<group>/<name>'
SKIPS_TO_SETTLE = 25  # as fp16's loss scale may need
MOST_SKIPPED = 0.1  # of a phase's further updates


class Scoring(NamedTuple):
    """An evaluation that has begun."""

    played: Future[Scored]
    recorded: list[Stretch]  # of the data, as it was then
    seconds: float  # for which the loop has waited so far


class Phase:
    """Builds the parts that an Experiment describes. `steps_before` are the environment steps of earlier phases."""

    def __init__(self, name: str, experiment: Experiment, context: RunContext, steps_before: int = 0) -> None:
        self.name = name
        self.settings = experiment
        self.context = context
        self.runtime = context.runtime
        self._steps_before = experiment.steps_outside_budget(steps_before)
        self.called_off = False  # by the user's callback

        self.task = experiment.task
        self.references = experiment.references(context.references)
        self.dataset = experiment.data
        experiment.data._join_run(context.cache, context.folder.cache)
        self.spaces = in_units(experiment.find_spaces(), context.action_units.get(name))
        torch.manual_seed(context.seed)
        self.learner = experiment.make_learner(self.spaces, self.runtime, context.seed)
        self.runtime.share_weights(self.learner)  # a user's layer may draw from another generator than torch's
        self.optim = experiment.make_optim(self.learner, self.runtime)
        self._scorer = self.learner  # or a second learner, which holds the weights while they are scored
        if self.learner.overlaps and self.task and experiment.env_mode == "async" and self.runtime.ranks == 1:
            self._scorer = experiment.make_learner(self.spaces, self.runtime, context.seed)
        self._held_out = HeldOut(self.learner, self.dataset, self.spaces)
        self.scenarios = experiment.make_scenarios()
        if self.scenarios:
            self.scenarios.open(context.folder.scenarios, self.runtime.rank, self.runtime.ranks)

        self.checkpoints = context.folder.checkpoints(name)
        self.progress = Progress()
        self.logger = MetricsLogger(name, self.progress, context.trackers)
        self._display = ProgressDisplay(name, self.logger.latest, self.runtime.writes)
        self._scored = Rollout()  # the episodes of the latest evaluation
        self.collectors = PhaseCollectors(experiment, self.spaces, self.learner, context, self.progress)

    def close(self) -> None:
        self.collectors.close()

    def halt(self) -> None:
        """Stops at once whatever must not go on without the learner."""

    @contextmanager
    def halting_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.halt()
            raise

    @property
    def total_epochs(self) -> int:
        steps_done = self.progress.env_steps - self._steps_before
        return self.settings.total_epochs(self.progress.epoch, steps_done, self.runtime.ranks)

    @property
    def finished(self) -> bool:
        """Whether the phase has run all its epochs, met a stop criterion, or been called off."""
        stopped = self.called_off or bool(self.settings.criteria.met(self.progress.stopped))
        return stopped or self.progress.epoch >= self.total_epochs

    def remaining_epochs(self) -> Iterator[int]:
        """Yields the next epoch's number until the phase is finished, and shows its progress."""
        with closing(self._display):
            self._display.start(self.progress.epoch, self._expected_epochs())
            while not self.finished:
                yield self.progress.epoch
                self._display.total = self._expected_epochs()
                self._display.show(self.progress.epoch)

    def _expected_epochs(self) -> int:
        """`total_epochs`, or fewer where a stop criterion ends the phase."""
        epoch, steps = self.progress.epoch, self.progress.env_steps
        left = self.settings.criteria.epochs_left(epoch, steps, (steps - self._steps_before) / max(epoch, 1))
        return epoch if self.finished else int(min(self.total_epochs, epoch + left))

    def begin_epoch(self, epoch: int) -> np.random.Generator:
        """Seeds this epoch's random generators from the run's seed, the phase, the epoch and the rank.

        A checkpoint therefore needs no generator's state. Returns the generator for collecting.
        """
        rng = np.random.default_rng([self.context.seed, zlib.crc32(self.name.encode()), epoch, self.runtime.rank])
        torch.manual_seed(rng.integers(2**63))
        learner_rng, scenarios_rng = rng.spawn(2)
        self.learner.begin_epoch(epoch, learner_rng)
        self.dataset.begin_epoch(epoch)
        self.optim.decay = 1 - epoch / self.total_epochs if self.settings.lr_decay == "linear" else 1.0
        if self.scenarios:
            self.scenarios.begin_epoch(scenarios_rng)
        return rng

    def train(self, epoch: int) -> None:
        """One epoch. A learner that `overlaps` learns from the earlier epochs' experience while this one is played.

        It takes turns until its first update, and in the last epoch, so that it learns from all of the experience.
        """
        started = time.perf_counter()
        rng = self.begin_epoch(epoch)
        lags = self.learner.overlaps and self.optim.updates > 0 and epoch + 1 < self.total_epochs
        playing = self._start_collecting(epoch, rng, meanwhile=lags)
        if lags:
            learning = self.learn([])
            trajectories, episode_metrics = self._finish_collecting(playing)
            self.learner.observe(trajectories)
        else:
            trajectories, episode_metrics = self._finish_collecting(playing)
            learning = self.learn(trajectories)
        self.end_epoch(episode_metrics, {"collect": time.perf_counter() - started - learning, "learn": learning})

    def _start_collecting(self, epoch: int, rng: np.random.Generator, meanwhile: bool) -> Callable[[], Rollout] | None:
        if not (self.scenarios and self.settings.collects) or epoch < self.settings.start_collecting_at_epoch:
            return None
        steps_done = self.progress.env_steps - self._steps_before
        playing = self.collectors.start_collecting(self.scenarios, epoch, rng, self.total_epochs, steps_done, meanwhile)
        return playing.result

    def _finish_collecting(self, playing: Callable[[], Rollout] | None) -> tuple[list[Trajectory], MetricGroups]:
        """The trajectories of all ranks for the learner, and the episodes' metrics."""
        settings = self.settings
        if not (playing and self.task and self.scenarios):
            return [], {}
        rollout = self.collectors.gather(playing())
        self.progress.env_steps += rollout.steps

        trajectories = rollout.trajectories
        if settings.script is not None:  # demonstrations are fixed data, and not the learner's own experience
            self.dataset.add(trajectories, protected=True)
            trajectories = []
        if any(CORRECTED in each.extras for each in trajectories):
            trajectories = self._take_corrections(trajectories)

        for episode in sorted(rollout.episodes, key=lambda episode: episode.scenario.seed):
            self.scenarios.observe(episode)
        self.scenarios.end_epoch()
        metrics = self._count_episodes(self.task, rollout.episodes)
        return trajectories, metrics | {"scenarios": self.scenarios.metrics()}

    def _take_corrections(self, trajectories: list[Trajectory]) -> list[Trajectory]:
        """Keeps what a person did as demonstrations. A takeover costs as much as a whole demonstration returns."""
        if self.learner.on_policy:
            raise UserError("A person took over, but an on-policy learner needs its own actions.")
        known = self.dataset.metrics()
        penalty = abs(known.get("offline_mean_return") or known.get("buffer_mean_return") or 1.0)
        trajectories = [each.with_takeover_penalty(penalty) for each in trajectories]
        chunk = getattr(self.learner, "chunk_length", 1)
        pieces = [piece for each in trajectories for piece in each.corrections(self.spaces.actions, chunk)]
        self.dataset.add(pieces, protected=True)
        return trajectories

    def _count_episodes(self, task: Task, episodes: list[Episode]) -> MetricGroups:
        """Adds training episodes to the counters. Returns their mean metrics, and those of the recent ones."""
        progress = self.progress
        window = self.settings.recent_episodes
        progress.episodes += len(episodes)
        progress.total_return += sum(episode.total_reward for episode in episodes)
        played = [metrics_of(task, episode) for episode in episodes]
        if any(CORRECTED in each for each in (*progress.recent, *played)):  # from then on, no help is reported as 0
            played = [{ASSISTED: 0.0, CORRECTED: 0.0} | each for each in played]
        recent = [*progress.recent, *played][-max(window, len(played)) :]
        progress.recent = recent[-window:]
        return {"train": average(played), "recent": average(recent)}

    def learn(self, trajectories: list[Trajectory]) -> float:
        """Lets the learner make this epoch's updates, and logs their mean metrics at intervals. Returns the seconds."""
        settings, started = self.settings, time.perf_counter()
        planned = settings.updates_per_epoch(self.runtime.ranks)
        for made, metrics in enumerate(self.learner.learn(trajectories, self.optim)):
            self.logger.note_update(metrics)
            if len(self.logger.pending) * settings.batches_per_update >= settings.log_interval:
                self._log_updates()
            if not self.learner.on_policy:  # which makes as many updates as its rollout needs
                share = (made + 0.5) / max(planned, made + 1)
                self._display.show(self.progress.epoch + share)
        self._log_updates()
        return time.perf_counter() - started

    def _log_updates(self) -> None:
        skipped = self.optim.skipped()
        self.logger.log_updates(skipped)
        if skipped > SKIPS_TO_SETTLE + MOST_SKIPPED * self.optim.updates:
            raise UserError(
                f"{skipped:,} of the {self.optim.updates:,} updates of '{self.name}' had a loss or gradient that was "
                "NaN or infinite, so their batches are never learnt from. Look for extreme values in the data, lower "
                "Experiment.learning_rate, or set Experiment.mixed_precision = 'no'."
            )

    def end_epoch(self, episode_metrics: MetricGroups, seconds: dict[str, float]) -> None:
        """Counts the epoch, logs it, and checks the stop criteria."""
        self.progress.epoch += 1
        self.logger.log(**episode_metrics, data=self.dataset.metrics(), seconds=seconds)
        self._check_stop_criteria()

    @property
    def validates_meanwhile(self) -> bool:
        """Whether learning may go on before this epoch's score is known, since the score cannot end the phase."""
        may_end = self.finished or self.context.has_callback or self.settings.criteria.need_evaluation
        return self._scorer is not self.learner and not may_end

    def validate(self) -> None:
        """Scores the present weights on dev, notes whether they are the best so far, and checks the stop criteria."""
        self.select(self.score("dev", self.settings.dev_episodes))
        self._check_stop_criteria()

    def select(self, dev: dict[str, float]) -> None:
        """Notes whether this epoch, with these metrics, is the best so far."""
        progress = self.progress
        select = self.settings.select
        progress.dev = dev
        if (select == "best_trained" or not self.task) and progress.best_epoch == 0:  # it only stood in until now
            progress.best_epoch = progress.best_score = None
        judge = self.task or self._held_out
        score = self._rank(dev) if select != "last" else 0.0
        rejected = score is None or np.isnan(score).any()
        if not rejected:
            ranking = np.nan_to_num(np.array(score, float, ndmin=1)).tolist()  # finite, so that JSON can hold it
            is_best = True
            if progress.best_score is not None and select != "last":
                is_best, ranking = judge.challenge(ranking, np.atleast_1d(progress.best_score).tolist())
            progress.best_score = ranking
            if is_best:
                progress.best_epoch = progress.epoch
        if progress.best_epoch == progress.epoch and self._scored.episodes and self.runtime.writes:
            rewards = [max(outline.rewards, default=0.0) for outline in self._scored.outlines]
            DevEpisodes(self.context.folder, self.name).write(self._scored.episodes, max(rewards, default=0.0))

    def _rank(self, dev: dict[str, float]) -> float | tuple[float, ...] | None:
        return (self.task or self._held_out).score(dev)

    def score(self, split: Split, episodes: int, suffix: str = "") -> dict[str, float]:
        """Evaluates the present weights on a split, and logs the metrics under its name with that suffix."""
        return self.log_score(split, self.start_scoring(split, episodes), suffix)

    def start_scoring(self, split: Split, episodes: int, meanwhile: bool = False) -> Scoring:
        started = time.perf_counter()
        if self.task is None:
            torch.manual_seed(0)  # the TD target draws critics at random, and a resumed run must score alike
            played = Future[Scored]()
            played.set_result((self._held_out.measure(split), Rollout()))
        else:
            if self._scorer is not self.learner:
                self._scorer.load_state_dict(self.learner.state_dict())
            played = self.collectors.start_scoring(self._scorer, split, episodes, meanwhile)
        recorded = fixed_stretches(self.dataset, self.spaces) if self.task and split == "dev" else []
        return Scoring(played, recorded, time.perf_counter() - started)

    def log_score(self, split: Split, scoring: Scoring, suffix: str = "") -> dict[str, float]:
        """Waits for the evaluation's end."""
        started = time.perf_counter() - scoring.seconds
        metrics, self._scored = scoring.played.result()
        groups = {}
        if self.task:
            self.settings.refuse_unchosen_cap(metrics)
            metrics |= normalized_scores(metrics, self.task, self.references)
            if split == "dev":
                groups["critic"] = calibration(self._scorer, self.spaces, self._scored.outlines, self.runtime)
                groups["versus_data"] = versus_data(self._scored.outlines, scoring.recorded, self.spaces)
        self.logger.log(**{split + suffix: metrics}, **groups, seconds={"evaluate": time.perf_counter() - started})

        headline = self.task.headline if self.task else ()
        shown = next(name for name in (*headline, *metrics) if name in metrics)
        place = f"{self.name}, epoch {self.progress.epoch}" if split == "dev" else self.name
        log.info("%s: %s %s %.4g", place, split + suffix, shown, metrics[shown])
        return metrics

    def _check_stop_criteria(self) -> None:
        criteria = self.settings.criteria
        latest = self.runtime.from_first(self.logger.latest)  # some metrics, such as the losses, differ among ranks
        criteria.check_names(latest, self.task is not None)
        self.progress.stopped = criteria.met(latest)
        self.called_off = self.runtime.from_first(self.context.asked_to_stop())
