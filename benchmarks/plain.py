"""The baseline: the same networks and update in plain PyTorch, on padded batches, with nothing shared or cached but
the keys and values. It has the same number of parameters as ginrl's agent."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from torch.nn.utils.parametrizations import spectral_norm

from ginrl.data import Spaces, Window

from .workloads import INPUTS, Size, coefficients

GAMMAS = torch.tensor([0.1, 0.9, 0.95, 0.97, 0.99, 0.995, 0.999])


def mlp(d_input: int, d_hidden: int, d_output: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(d_input, d_hidden),
        nn.LeakyReLU(),
        nn.Linear(d_hidden, d_hidden),
        nn.LeakyReLU(),
        nn.Linear(d_hidden, d_output),
    )


class Reparam(nn.Module):
    def __init__(self, d_input: int, d_output: int, bias: bool = True) -> None:
        super().__init__()
        self.linear, self.gamma = spectral_norm(nn.Linear(d_input, d_output, bias)), nn.Parameter(torch.ones(1))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.gamma * self.linear.weight, self.linear.bias)


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        d, self.heads = size.d_model, size.heads
        self.qkv, self.scale = (
            nn.Sequential(nn.LayerNorm(d), Reparam(d, 3 * d, False)),
            nn.Parameter(torch.ones(size.heads, 1, 1)),
        )
        self.out = nn.Sequential(Reparam(d, d), nn.LayerNorm(d))
        self.ff = nn.Sequential(
            nn.LayerNorm(d),
            Reparam(d, size.d_ff),
            nn.LeakyReLU(),
            nn.LayerNorm(size.d_ff),
            Reparam(size.d_ff, d),
            nn.Dropout(0.05),
        )
        self.cache: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        kv = qkv[1:]
        if self.cache is not None:
            self.cache = kv = torch.cat([self.cache[:, :, :, 1:], kv], 3)
        heads = F.scaled_dot_product_attention(qkv[0], kv[0], kv[1], is_causal=self.cache is None)
        x = x + self.out((heads * self.scale).transpose(1, 2).flatten(2))
        return x + self.ff(x)


def pad(windows: Sequence[Window], spaces: Spaces) -> tuple[Tensor, ...]:
    """Observations (B, T + 1, ...), then actions, rewards, ends and a mask of real steps (B, T, ...)."""
    rows = []
    for trajectory, start, stop in windows:
        ends = trajectory.terminated & (np.arange(start, stop) == len(trajectory) - 1)
        observations, actions = trajectory.observations["observation"][start : stop + 1], trajectory.actions[start:stop]
        rows.append(
            (observations, spaces.actions.encode(actions), trajectory.rewards[start:stop], ends, np.ones(stop - start))
        )
    columns = ([torch.tensor(array, dtype=torch.float32) for array in column] for column in zip(*rows, strict=True))
    return tuple(nn.utils.rnn.pad_sequence(column, batch_first=True) for column in columns)


class PlainAgent(nn.Module):
    def __init__(self, spaces: Spaces, size: Size) -> None:
        super().__init__()
        self.spaces, self.size, self.discrete = spaces, size, spaces.actions.kind == "discrete"
        d, width, gammas = size.d_model, spaces.actions.width, len(GAMMAS)
        self.embed = nn.Sequential(mlp(INPUTS + 1 + width, 512, 256), nn.LayerNorm(256), nn.Linear(256, d))
        self.blocks = nn.Sequential(nn.Dropout(0.05), *(Block(size) for _ in range(size.layers)), nn.LayerNorm(d))
        self.actor = mlp(d, size.d_head, gammas * width * (1 if self.discrete else 2))
        ends = (d, gammas * width) if self.discrete else (d + 1 + width, 1)
        self.critics = nn.ModuleList(mlp(ends[0], size.d_head, ends[1]) for _ in range(4))
        self.adam = torch.optim.AdamW(self.parameters(), 1e-4, weight_decay=1e-3)
        self.target_actor, self.target_critics = (
            copy.deepcopy(m).requires_grad_(False) for m in (self.actor, self.critics)
        )
        self.inputs = torch.zeros(INPUTS + 1 + width), torch.ones(INPUTS + 1 + width)
        self.returns = torch.zeros(gammas), torch.ones(gammas)

    def encode(self, x: Tensor, time: Tensor) -> Tensor:
        angles = time[:, None] * 10000 ** (-torch.arange(0, self.size.d_model, 2) / self.size.d_model)
        return self.blocks(
            self.embed(self.standardize(x, self.inputs)) + torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        )

    @staticmethod
    def standardize(x: Tensor, moments: tuple[Tensor, Tensor]) -> Tensor:
        return (x - moments[0]) / (moments[1] - moments[0] ** 2).clamp(min=1e-4).sqrt()

    @staticmethod
    def track(rows: Tensor, moments: tuple[Tensor, Tensor]) -> None:
        moments[0].lerp_(rows.mean(0), 5e-4)
        moments[1].lerp_(rows.square().mean(0), 5e-4)

    def policy(self, actor: nn.Module, state: Tensor) -> tuple[Tensor, TransformedDistribution | None]:
        """Probabilities, or a sample and its distribution."""
        out = actor(state).unflatten(-1, (len(GAMMAS), -1))
        if self.discrete:
            return F.normalize(out.softmax(-1).clamp(0.001, 0.99), 1, -1), None
        loc, raw = out.chunk(2, -1)
        squashed = TransformedDistribution(Normal(loc, (3.5 * raw.tanh() - 1.5).exp(), False), TanhTransform(), False)
        return squashed.rsample(), squashed

    def values(self, critics: nn.ModuleList, state: Tensor, actions: Tensor) -> Tensor:
        if self.discrete:
            return torch.stack([(critic(state).view(actions.shape) * actions).sum(-1) for critic in critics])
        horizons = (1 / (1 - GAMMAS)).log1p()[:, None].expand(*actions.shape[:-1], 1)
        x = torch.cat([state[:, :, None].expand(-1, -1, len(GAMMAS), -1), horizons, actions.clamp(-0.999, 0.999)], -1)
        return torch.stack([critic(x)[..., 0] for critic in critics])

    def update(self, windows: Sequence[Window]) -> float:
        observations, actions, rewards, ends, real = pad(windows, self.spaces)
        x = torch.cat([observations, F.pad(torch.cat([rewards[..., None], actions], -1), (0, 0, 1, 0))], -1)
        self.track(x[:, 1:][real.bool()], self.inputs)
        states = self.encode(x, torch.arange(x.shape[1]))
        state, taken, weights = (
            states[:, :-1],
            actions[:, :, None].expand(-1, -1, len(GAMMAS), -1),
            coefficients(self.spaces),
        )
        with torch.no_grad():
            following = self.values(
                self.target_critics, states[:, 1:], self.policy(self.target_actor, states[:, 1:])[0]
            )
            following = following[torch.randint(4, (2,))].amin(0)
            mean, spread = self.returns[0], (self.returns[1] - self.returns[0] ** 2).clamp(min=1e-4).sqrt()
            targets = 10 * rewards[..., None] + GAMMAS * (1 - ends[..., None]) * (following * spread + mean)
            self.track(targets[real.bool()], self.returns)
        chosen, distribution = self.policy(self.actor, state)
        stored = self.values(self.critics, state, taken)
        with torch.set_grad_enabled(weights["online_coeff"] > 0):
            own = self.values(self.critics.requires_grad_(False), state.detach(), chosen)
            self.critics.requires_grad_(True)
        log_prob = (
            distribution.log_prob(taken.clamp(-0.99, 0.99)).sum(-1) if distribution else (chosen.log() * taken).sum(-1)
        )
        loss = 10 * (stored - self.standardize(targets, self.returns)).square().mean(0) - weights[
            "online_coeff"
        ] * own.amin(0)
        loss = loss - weights["offline_coeff"] * (stored.mean(0) > own.mean(0)) * log_prob
        self.adam.zero_grad()
        loss[real.bool()].mean().backward()
        nn.utils.clip_grad_norm_(self.parameters(), 1.0)
        self.adam.step()
        for target, source in ((self.target_actor, self.actor), (self.target_critics, self.critics)):
            for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
                slow.lerp_(fast.detach(), 0.003)
        return float(real.sum())

    @torch.no_grad()
    def act(self, x: np.ndarray, time: int, context: int) -> np.ndarray:
        for block in self.blocks:
            if isinstance(block, Block) and block.cache is None:
                block.cache = torch.zeros(2, len(x), self.size.heads, context, self.size.d_model // self.size.heads)
        probabilities, _ = self.policy(self.actor, self.encode(torch.from_numpy(x)[:, None], torch.tensor([time])))
        return torch.multinomial(probabilities[:, 0, -1], 1).numpy()
