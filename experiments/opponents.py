"""A stored run as another agent in a run's environments."""

import gin
import torch

from ..agent.learner import Learner, Policy
from ..data import Spaces, UserError
from .acting import ACTING_ONLY
from .experiment import Experiment
from .folder import RunFolder
from .request import PathLike, Request
from .weights import layout, load_weights, same_units


def load_opponent(run: PathLike, spaces: Spaces, slots: int) -> Policy:
    """The run's selected checkpoint, on the CPU. It samples its actions."""
    learner, trained = load_learner(run)
    if layout(trained) != layout(spaces) or not same_units(trained, spaces):
        raise UserError(f"The opponent {run} was trained on {trained}, but the environment has {spaces}.")
    return learner.policy(explore=False, slots=slots)


def load_learner(run: PathLike, checkpoint: str | None = None) -> tuple[Learner, Spaces]:
    folder = RunFolder(run)
    phase, stored = folder.find(checkpoint)
    config = Request(bindings=ACTING_ONLY).load(folder)
    spaces = Spaces.from_json(stored.state["spaces"])
    with config.active(), gin.config_scope([phase]), torch.random.fork_rng(devices=[]):
        learner = Experiment().make_learner(spaces)
    load_weights(learner, stored.weights(), str(stored.path))
    return learner, spaces
