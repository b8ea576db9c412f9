"""What all learners' policies share: checks on their networks' outputs, and the random baseline."""

import numpy as np
from torch import Tensor, nn

from ..data import Spaces, Timesteps, UserError
from .learner import Decision


def width_of(encoder: nn.Module) -> int:
    """The width of the encoder's output, which it must declare."""
    width = getattr(encoder, "d_output", None)
    if not isinstance(width, int):
        raise UserError(f"{type(encoder).__name__} must set `self.d_output`, the width of its output, to an int.")
    return width


def checked(encoder: nn.Module, output: Tensor, rows: int) -> Tensor:
    """Returns an encoder's output, or raises an error if it lacks the shape that the encoder declared."""
    if getattr(output, "shape", None) != (rows, encoder.d_output):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UserError(
            f"{type(encoder).__name__} returned {got} for {rows} rows. With d_output = {encoder.d_output} it must "
            f"return a tensor of shape ({rows}, {encoder.d_output})."
        )
    return output


def embed(encoder: nn.Module, steps: Timesteps[Tensor]) -> Tensor:
    """A timestep encoder's output (N, d_output) for stored steps, whose previous action may be unknown."""
    rl2 = steps.rl2
    if (action := getattr(encoder, "missing_action", None)) is not None:
        is_missing = (steps.time > 0) & ~rl2[:, 1:].any(1)
        rl2 = rl2.clone()
        rl2[:, 1 + action] += is_missing
    return checked(encoder, encoder(steps.observations, rl2), rl2.shape[0])


def require_finite(output: np.ndarray) -> None:
    if not np.isfinite(output).all():
        raise UserError("The policy's output is NaN or infinite. Check the encoders, and the observations' scale.")


class RandomPolicy:
    """Chooses uniformly among the legal actions."""

    def __init__(self, spaces: Spaces, seed: int) -> None:
        self.codec = spaces.actions
        self.rng = np.random.default_rng(seed)

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        return Decision(self.codec.random(self.rng, len(slots), steps.illegal))
