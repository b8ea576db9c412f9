"""Sets the steps that a policy took on dev beside those of the fixed data that it learns from."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...data import Dataset, FixedDataset, ReplayBuffer, Sampling, Spaces
from ...data.datasets.mixture import members_of
from .recording import Outline

WINDOWS = 64  # that are drawn from each dataset
WINDOW_STEPS = 256
MOST_STEPS = 2000  # on either side of a search for nearest neighbours
WIDEST = 512  # numbers in an observation; among images, the nearest neighbour says little
FEWEST_MATCHES = 10
LAG = 4  # steps; from one step to the next, a demonstrator's noise outweighs what a smooth policy changes


class Stretch(NamedTuple):
    """T consecutive steps."""

    observations: dict[str, np.ndarray]  # key -> (at most T + 1, ...); empty if the rewards are not to be compared
    actions: np.ndarray  # (T, A), encoded
    rewards: np.ndarray  # (T,)


def fixed_stretches(dataset: Dataset, spaces: Spaces) -> list[Stretch]:
    """A sample of the fixed data, to compare with."""
    compares_rewards = sum(map(math.prod, spaces.shapes.values())) <= WIDEST
    return [] if spaces.text else list(_recorded(dataset, spaces, compares_rewards))


def versus_data(outlines: Sequence[Outline], recorded: Sequence[Stretch], spaces: Spaces) -> dict[str, float]:
    """The metrics under 'versus_data/'. There are none without fixed data."""
    played = [_played(outline, spaces) for outline in outlines if outline.actions] if recorded else []
    if not played:
        return {}
    changes = {"action_change": _action_change(played), "data_action_change": _action_change(recorded)}
    rewarded = [stretch for stretch in recorded if stretch.observations]
    return changes | (_reward_errors(played, rewarded) if len(rewarded) > 1 else {})


def _played(outline: Outline, spaces: Spaces) -> Stretch:
    rows = [outline.observation, *outline.later]
    observations = {key: np.stack([row[key] for row in rows]) for key in spaces.leaves}
    return Stretch(observations, spaces.actions.encode(np.array(outline.actions)), np.array(outline.rewards))


def _recorded(dataset: Dataset, spaces: Spaces, with_observations: bool) -> Iterator[Stretch]:
    """One window each of some trajectories that are not the run's own experience."""
    seen = set()
    for member in members_of(dataset):
        if not (isinstance(member, FixedDataset | ReplayBuffer) and member.steps()):
            continue
        for each, start, stop in member.sample(np.random.default_rng(0), WINDOWS, Sampling(WINDOW_STEPS)):
            identity = (each.actions.tobytes(), each.rewards.tobytes())
            if not each.fresh and identity not in seen:
                seen.add(identity)
                keys = spaces.leaves if with_observations and each.has_rewards else ()
                observations = {key: each.observations[key][start : stop + 1] for key in keys}
                yield Stretch(observations, spaces.actions.encode(each.actions[start:stop]), each.rewards[start:stop])


def _action_change(stretches: Sequence[Stretch]) -> float:
    """The mean absolute difference between actions that lie a few steps apart."""
    lagged = [(actions, max(min(LAG, len(actions) - 1), 1)) for _, actions, _ in stretches]
    changes = np.concatenate([actions[lag:] - actions[:-lag] for actions, lag in lagged])
    return float(np.abs(changes).sum() / max(changes.size, 1))


def _transitions(stretches: Sequence[Stretch]) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spread rows (M, D) of an observation, an action and the next observation, and their rewards (M,)."""
    rows, rewards = [], []
    for observations, actions, paid in stretches:
        flat = np.hstack([array.reshape(len(array), -1) for array in observations.values()])
        rows.append(np.hstack([flat[:-1], actions[: len(flat) - 1], flat[1:]]))
        rewards.append(paid[: len(flat) - 1])
    stride = sum(map(len, rows)) // MOST_STEPS + 1
    return np.concatenate(rows)[::stride].astype(float), np.concatenate(rewards)[::stride]


def _reward_errors(played: Sequence[Stretch], recorded: Sequence[Stretch]) -> dict[str, float]:
    """How far the environment's rewards are from those of the data's most similar steps.

    Half of the data is searched. The other half shows how near a match has to be, and what error is left even then.
    """
    known, known_rewards = _transitions(recorded[::2])
    scale = known.std(axis=0) + (known.std(axis=0) < 1e-6)

    def match(stretches: Sequence[Stretch]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows, rewards = _transitions(stretches)
        distances, nearest = torch.cdist(torch.from_numpy(rows / scale), torch.from_numpy(known / scale)).min(1)
        return distances.numpy(), rewards, known_rewards[nearest.numpy()]

    control = match(recorded[1::2])
    reach = np.quantile(control[0], 0.75) + 1e-3
    (paid, stated), (own, own_stated) = [(a[far <= reach], b[far <= reach]) for far, a, b in (match(played), control)]
    if len(paid) < FEWEST_MATCHES:
        return {}
    return {
        "reward": float(np.median(paid)),
        "data_reward": float(np.median(stated)),
        "reward_error": float(np.abs(paid - stated).mean()),
        "data_reward_error": float(np.abs(own - own_stated).mean()),
    }
