"""A clone for demonstrations with several modes, by flow matching (Lipman et al., arXiv 2210.02747)."""

import gin
import torch
from torch import Generator, Tensor

from ....data import UserError
from ....data.actions import ActionCodec
from ....data.ranges import PositiveInt
from ....encoders.layers import HeadMLP
from ....encoders.moments import RunningMoments
from ...distributions import Distribution, drawn_by
from .actors import BaseActor


@gin.configurable
class FlowActor(BaseActor):
    """Learns a velocity field that carries normal noise to standardised actions, and follows it in `steps` Euler steps.

    It has no density, so 'action_nll' logs its squared error.
    """

    reparameterized = False

    def __init__(
        self,
        d_state: int,
        actions: ActionCodec,
        n_gammas: int,
        n_layers: PositiveInt = 3,
        d_hidden: PositiveInt = 256,
        steps: PositiveInt = 4,
    ) -> None:
        super().__init__(d_state, actions, n_gammas)
        if actions.kind != "continuous" or n_gammas > 1:
            raise UserError("FlowActor needs a Box of actions, and Agent.use_multigamma = False.")
        self.steps = steps
        self.width = actions.width
        self.mlp = HeadMLP(d_state + actions.width + 1, d_hidden, n_layers, actions.width, "gelu")
        self.action_moments = RunningMoments(actions.width, beta=1e-4)

    def velocity(self, state: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """state: (M, D); x: (M, K, A), points on their way; t: (M, K, 1), how far along they are."""
        return self.mlp(torch.cat([state[:, None].expand(-1, x.shape[1], -1), x, t], -1))

    def forward(self, state: Tensor, illegal: Tensor | None = None, acting: bool = False) -> Distribution:
        return Flow(self, state)

    def cloning_loss(self, state: Tensor, policy: Distribution, actions: Tensor) -> Tensor:
        """‖v(s, (1 - t) z + t a, t) - (a - z)‖², for noise z and a uniform t."""
        moments = self.action_moments
        if self.training:
            moments.update(actions, actions.any(1))  # filler and unknown actions are all zeros
        end = ((actions - moments.mu) / moments.variance.sqrt().clamp(min=1e-6))[:, None]
        start, t = torch.randn_like(end), torch.rand_like(end[..., :1])
        return (self.velocity(state, torch.lerp(start, end, t), t) - (end - start)).square().sum(-1)


class Flow(Distribution):
    def __init__(self, actor: FlowActor, state: Tensor) -> None:
        self.actor = actor
        self.state = state

    def from_noise(self, noise: Tensor, spread: Tensor | float = 1.0) -> Tensor:
        actor = self.actor
        x = spread * noise[..., :-1]
        with torch.no_grad():  # as a decorator, it could not be compiled
            for step in range(actor.steps):
                x = x + actor.velocity(self.state, x, torch.full_like(x[..., :1], step / actor.steps)) / actor.steps
        return (actor.action_moments.mu + actor.action_moments.variance.sqrt() * x).clamp(-1, 1)

    def sample(self, generator: Generator | None = None) -> Tensor:
        shape = (len(self.state), 1, self.actor.width + 1)
        return self.from_noise(torch.randn(shape, device=self.state.device, **drawn_by(generator)))

    def mode(self) -> Tensor:
        """Where the centre of the noise is carried."""
        return self.from_noise(torch.zeros(self.state.shape[0], 1, self.actor.width + 1, device=self.state.device))
