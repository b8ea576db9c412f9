"""The training loop."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from ...agent.learner import Learner
from ..storage.checkpoints import Checkpoint
from .checkpointing import PhaseCheckpoints
from .phase import Phase
from .results import conclude
from .validation import PendingValidation


def train_phase(
    phase: Phase, previous: Checkpoint | None, initialise: Callable[[Learner], None], only_scores: bool = False
) -> dict[str, Any]:
    """Trains or resumes one phase, and returns its summary.

    `previous` is the last checkpoint of the phase before, and `initialise` loads the weights to start from. With
    `only_scores`, the phase has ended before, and lacks only its heldout score.
    """
    checkpoints = PhaseCheckpoints(phase, only_scores)

    with closing(phase), checkpoints.saving_on_failure(), phase.halting_on_failure():
        if not checkpoints.restore(previous):
            initialise(phase.learner)
            phase.validate()  # the incoming weights are the first candidate for the best checkpoint
            checkpoints.offer(checkpoints.snapshot())

        pending = None
        for epoch in phase.remaining_epochs():
            phase.train(epoch)
            validates = phase.finished or phase.progress.epoch % phase.settings.val_interval == 0
            if pending:
                if not (validates or checkpoints.is_due() or pending.scoring.played.done()):
                    continue
                pending.finish()
                pending = None
            if validates and phase.validates_meanwhile:
                pending = PendingValidation(phase, checkpoints)
                continue
            if validates:
                phase.validate()
            checkpoints.offer(checkpoints.snapshot())

        return conclude(phase, only_scores)
