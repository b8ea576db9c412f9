"""Acting: a network with a memory per slot, and the random baseline."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Spaces, Timesteps, UserError
from ..encoders import TrajEncoder, TstepEncoder
from ..encoders.packing import to_device
from .actor import Actor
from .exploration import Explorer
from .learner import Decision, Setup


class PolicyNetwork(nn.Module):
    """The three parts that acting needs."""

    def __init__(self, tstep_encoder: TstepEncoder, traj_encoder: TrajEncoder, actor: Actor) -> None:
        super().__init__()
        self.tstep_encoder, self.traj_encoder, self.actor = tstep_encoder, traj_encoder, actor


def width_of(encoder: nn.Module) -> int:
    width = getattr(encoder, "d_output", None)
    if not isinstance(width, int):
        raise UserError(f"{type(encoder).__name__} must set `self.d_output`, the width of its output, to an int.")
    return width


def checked(encoder: nn.Module, output: Tensor, rows: int) -> Tensor:
    """An encoder's output, once it is seen to have the shape that the encoder declared."""
    if getattr(output, "shape", None) != (rows, encoder.d_output):
        got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UserError(
            f"{type(encoder).__name__} returned {got} for {rows} rows. With d_output = {encoder.d_output} it must "
            f"return a tensor of shape ({rows}, {encoder.d_output})."
        )
    return output


def require_finite(output: np.ndarray) -> None:
    if not np.isfinite(output).all():
        raise UserError("The policy's output is NaN or infinite. Check the encoders, and the observations' scale.")


class NetworkPolicy:
    def __init__(self, network: PolicyNetwork, setup: Setup, slots: int, explorer: Explorer | None = None) -> None:
        self.network, self.explorer, self.autocast = network, explorer, setup.autocast
        self.generator = torch.Generator(setup.device)
        self._convert = partial(to_device, device=setup.device)
        self._memory = network.traj_encoder.new_memory(slots)

    @torch.inference_mode()
    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        net, inputs = self.network, steps.map(self._convert)
        with self.autocast():
            x = checked(net.tstep_encoder, net.tstep_encoder(inputs.observations, inputs.rl2), len(slots))
            x = net.traj_encoder.step(x, inputs.time, self._memory, self._convert(slots))
            choice = net.actor(checked(net.traj_encoder, x, len(slots)), inputs.illegal, acting=True)
        actions = (choice.mode() if greedy else choice.sample(self.generator))[:, 0].cpu().numpy()
        probabilities = None if choice.probabilities is None else choice.probabilities[:, 0].cpu().numpy()
        require_finite(actions if probabilities is None else probabilities)
        return Decision(self.explorer(slots, steps, actions) if self.explorer else actions, probabilities)


class RandomPolicy:
    """Uniform over the legal actions."""

    def __init__(self, spaces: Spaces, seed: int) -> None:
        self.codec, self.rng = spaces.actions, np.random.default_rng(seed)

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        return Decision(self.codec.random(self.rng, len(slots), steps.illegal))
