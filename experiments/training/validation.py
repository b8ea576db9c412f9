"""Scores an epoch on dev while later epochs learn."""

from dataclasses import asdict

from .checkpointing import PhaseCheckpoints
from .phase import Phase


class PendingValidation:
    """Holds back that epoch's checkpoint and all later metrics, so that the run's files are as if it had waited."""

    def __init__(self, phase: Phase, checkpoints: PhaseCheckpoints) -> None:
        self._phase = phase
        self._checkpoints = checkpoints
        self._then = asdict(phase.progress)
        self._snapshot = checkpoints.snapshot()
        self.scoring = phase.start_scoring("dev", phase.settings.dev_episodes, meanwhile=True)
        phase.logger.hold()

    def finish(self) -> None:
        """Waits for the score, and ends the epoch that it is of."""
        phase, progress = self._phase, self._phase.progress
        now = asdict(progress)
        with phase.logger.before_held():
            progress.load(self._then)
            phase.select(phase.log_score("dev", self.scoring))
            assert self._snapshot  # several processes do not score in the background
            self._snapshot.state["progress"] = asdict(progress)
            self._checkpoints.offer(self._snapshot)
            progress.load(now | {name: getattr(progress, name) for name in progress.OF_VALIDATION})
