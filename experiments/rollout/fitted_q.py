"""Fitted Q evaluation (Le, Voloshin and Yue, arXiv 1903.08738): a policy's discounted return, from logs alone.

The critics see the policy's plan beside the observation. It stands for the policy's memory: what the past changes about
its choice, and the rest of a chunk that it is bound to play. Their targets are Q(λ)'s (Harutyunyan et al., arXiv
1602.04951), which have the fixed point of one-step targets, reach it sooner, and need no logged probabilities.
"""

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from ...agent.offpolicy.heads.critics import EnsembleLinear
from .replaying import Replay

MEMBERS = 4  # each weighs the episodes at random (a bootstrap), so that their spread gives an interval
WIDTH = 160
LEARNING_RATE = 2e-3
ROUNDS = (30, 300)  # the fewest and the most; between them, one for each step that the return looks ahead
WINDOWS, WINDOW_STEPS = 400, 16  # whose targets a round computes, and then fits once
BATCH_SIZE = 256
TRACE = 0.9  # λ, where the logged action is the policy's
TRACE_CUT = 2.0  # log λ falls by this for each unit of squared distance between the two, or the targets diverge
LONGEST_HORIZON = 10_000  # steps, with neither a discount nor a time limit
NEIGHBOURS, PROBES, LANDMARKS = 32, 1000, 30_000  # of `unsupported_share`


class Critics(nn.Module):
    """MEMBERS small MLPs, whose outputs are about standard for returns of that mean and scale."""

    def __init__(self, d_input: int, mean: float, scale: float) -> None:
        super().__init__()
        self.mean, self.scale = mean, scale
        self.layers = nn.Sequential()
        for width in (d_input + 1, WIDTH):
            norm = nn.LayerNorm(WIDTH, elementwise_affine=False)
            self.layers.extend([EnsembleLinear(MEMBERS, width, WIDTH), norm, nn.SiLU()])
        self.layers.append(EnsembleLinear(MEMBERS, WIDTH, 1))

    def forward(self, inputs: Tensor, left: Tensor) -> Tensor:
        """Returns (C, M) of inputs (C, M, D), with that share (C, M) of the discounted time limit left."""
        outputs = self.layers(torch.cat([inputs, 2 * left[..., None] - 1], -1))[..., 0]
        return left * (outputs * self.scale + self.mean)

    @torch.no_grad()
    def values(self, inputs: Tensor, rows: Tensor, left: Tensor) -> Tensor:
        """Returns (C, ...) of those rows (C, ...) of the inputs (N, D), in parts that fit a processor's cache."""
        parts = zip(rows.flatten(1).split(1024, 1), left.flatten(1).split(1024, 1), strict=True)
        return torch.cat([self(inputs[some], shares) for some, shares in parts], 1).view(rows.shape)


def time_limit(logs: Replay) -> int | None:
    """The longest episode's steps, if it was truncated there."""
    longest = int(logs.time.max())
    return longest if logs.truncated[logs.time == longest - 1].any() else None


def returns_to_go(logs: Replay, discount: float) -> np.ndarray:
    """(N,): the logged discounted return from each row on."""
    episodes = np.split(logs.rewards, np.flatnonzero(logs.time == 0)[1:])
    return np.concatenate([np.flip(lfilter([1], [1, -discount], rewards[::-1])) for rewards in episodes])


@torch.random.fork_rng(devices=[])
def fitted_returns(logs: Replay, discount: float) -> np.ndarray:
    """Each member's estimate (MEMBERS,), from the episodes' first observations up to their time limit."""
    torch.manual_seed(0)
    _, time, plans, actions, known, rewards, terminated, _ = map(torch.from_numpy, logs)
    first = (time == 0).nonzero()[:, 0]
    observations = _standardized(logs.observations)
    states = torch.cat([observations, plans.flatten(1)], 1)
    if terminated[time == time.max() - 1].sum() == len(first):  # all end at one step, by a clock that may be hidden
        states = torch.cat([states, _standardized(logs.time[:, None])], 1)
    logged, own = torch.cat([states, actions], 1), torch.cat([states, plans[:, 0]], 1)
    goes_on = discount * (known & ~terminated)
    traces = TRACE * known * torch.exp(-TRACE_CUT * (actions - plans[:, 0]).square().sum(1))

    # A step teaches as much with any number of steps left, so each window draws that number anew.
    limit = time_limit(logs)
    span = limit or LONGEST_HORIZON
    discounted_steps = torch.cat([torch.zeros(1), (discount ** torch.arange(span + WINDOW_STEPS)).cumsum(0)])
    horizon = float(discounted_steps[span])
    shares = discounted_steps / horizon if limit else torch.ones_like(discounted_steps)
    running, final = horizon * rewards * ~terminated, rewards * terminated
    bounds = running.min() + final.min(), running.max() + final.max()  # of any return

    to_go = returns_to_go(logs, discount)
    critics = Critics(own.shape[1], float(to_go.mean()), float(to_go.std()) or 1.0)
    optimizer = torch.optim.Adam(critics.parameters(), fused=True)
    weights = torch.empty(MEMBERS, len(first)).exponential_()
    # Unusual states are drawn more often, since a worse policy spends its time where the logs have few steps.
    chances = weights[:, (time == 0).cumsum(0) - 1] * (observations.square().mean(1) + 0.05)
    rounds = round(np.clip(horizon, *ROUNDS))
    for done, starts in enumerate(chances.multinomial(rounds * WINDOWS, True).split(WINDOWS, 1)):
        places = torch.arange(WINDOW_STEPS + 1)
        window = (starts[..., None] + places) % len(time)
        left = shares[(torch.randint(1, span + WINDOW_STEPS, starts.shape)[..., None] - places).clamp(min=0)]
        rows, following, left, left_after = window[..., :-1], window[..., 1:], left[..., :-1], left[..., 1:]

        values = critics.values(logged, rows, left)
        errors = rewards[rows] + goes_on[rows] * critics.values(own, following, left_after).clamp(*bounds) - values
        carried = goes_on[rows] * traces[following] * (left_after > 0)
        for step in reversed(range(WINDOW_STEPS - 1)):
            errors[..., step] += carried[..., step] * errors[..., step + 1]

        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - done / rounds)
        order = torch.randperm(WINDOWS * WINDOW_STEPS)
        batches = (each.flatten(1)[:, order].split(BATCH_SIZE, 1) for each in (rows, left, values + errors))
        for some, some_left, targets in zip(*batches, strict=True):
            optimizer.zero_grad()
            ((critics(logged[some], some_left) - targets) * known[some] / critics.scale).square().mean().backward()
            optimizer.step()

    estimates = critics.values(own, first.expand(MEMBERS, -1), torch.ones_like(weights)).clamp(*bounds)
    return ((estimates * weights).sum(1) / weights.sum(1)).numpy()


def unsupported_share(logs: Replay) -> float:
    """The share of steps at which no similar step of another episode took an action near the policy's.

    Near is as near as 95% of the logged actions are to such a step's, so the logging policy itself has at most 0.05.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(logs.known))[:LANDMARKS]
    probes, episode = rows[:PROBES], np.cumsum(logs.time == 0)
    observations = _standardized(logs.observations[rows])
    distances = torch.cdist(observations[:PROBES], observations)
    distances[episode[probes, None] == episode[rows]] = torch.inf
    count = min(NEIGHBOURS, int(distances.isfinite().sum(1).min()))
    nearby = logs.actions[rows[distances.topk(count, largest=False).indices.numpy()]]
    own, logged = (
        np.linalg.norm(nearby - actions[probes, None], axis=2).min(1, initial=np.inf)
        for actions in (logs.plans[:, 0], logs.actions)
    )
    return float(np.mean(own > np.quantile(logged, 0.95) + 0.01))


def _standardized(x: np.ndarray) -> Tensor:
    spread = x.std(0, np.float64)
    return torch.tensor((x - x.mean(0, np.float64)) / np.where(spread > 0, spread, 1), dtype=torch.float32)
