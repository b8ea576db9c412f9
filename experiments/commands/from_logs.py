"""`ginrl evaluate --data`: estimates a stored policy's return from logged episodes, with no environment."""

import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...data import OfflineDataset, Storage, UserError
from ...data.datasets.task_labels import trajectories_in
from ..analysis.intervals import t_radius
from ..loading.acting import stored_learner
from ..loading.request import PathLike
from ..rollout.fitted_q import MEMBERS, fitted_returns, returns_to_go, time_limit, unsupported_share
from ..rollout.replaying import Replay, join_pieces, replay

MOST_STEPS = 200_000  # past these, the episodes are a random sample
MOST_UNSUPPORTED = 0.15  # three times the logging policy's own share
DISCOUNT = 0.99  # for a learner that has none


def evaluate(
    run: PathLike,
    data: Sequence[str],
    bindings: Sequence[str] = (),
    checkpoint: str | None = None,
    greedy: bool = False,
    discount: float | None = None,
) -> dict[str, Any]:
    """Estimates the return of a run's checkpoint. Writes nothing into the run."""
    if discount is not None and not 0 <= discount <= 1:
        raise UserError(f"--discount must be from 0 to 1, not {discount}.")
    logs, facts = replayed(run, data, bindings, checkpoint, greedy)
    result = facts | estimate(logs, facts["discount"] if discount is None else discount)
    if not result["trusted"]:
        logging.getLogger("ginrl").warning(
            f"The policy acts too far from the data for the estimate to be trusted. At {result['unsupported']:.0%} of "
            "the steps, no similar logged step has an action like its own. Add episodes of this policy to the data."
        )
    return result


def replayed(
    run: PathLike, data: Sequence[str], bindings: Sequence[str], checkpoint: str | None, greedy: bool
) -> tuple[Replay, dict[str, Any]]:
    """Reads the data as the run read its own, and replays it to the checkpoint's policy."""
    with stored_learner(run, checkpoint, bindings) as stored, tempfile.TemporaryDirectory() as scratch:
        learner, spaces = stored.learner, stored.spaces
        if spaces.text:
            raise UserError("A return cannot be estimated from logs of text. Leave out --data, to play the policy.")
        dataset = OfflineDataset(list(data), task=None)
        limits = stored.experiment.time_limits()
        dataset.open(Storage(spaces, Path(scratch), Path(scratch), writes=False, time_limits=limits))
        episodes = join_pieces(t for t in trajectories_in(dataset._blocks()) if t.has_rewards)
        episodes = [each for each in episodes if any(t.action_known is None or t.action_known.any() for t in each)]
        if len(episodes) < 2:
            raise UserError(
                f"{dataset} has {len(episodes)} episode(s) with rewards, actions and a first step. An estimate needs "
                "at least two, and a good one dozens."
            )
        order = np.random.default_rng(0).permutation(len(episodes))
        steps = np.cumsum([sum(map(len, episodes[i])) for i in order])
        episodes = [episodes[i] for i in order[: max(2, (steps <= MOST_STEPS).sum())]]
        greedy = greedy or stored.experiment.greedy(training=False)
        logs = replay(partial(learner.policy, False), episodes, spaces, getattr(learner, "chunk_length", 1), greedy)
    return logs, {"checkpoint": stored.checkpoint, "greedy": greedy, "discount": getattr(learner, "gamma", DISCOUNT)}


def estimate(logs: Replay, discount: float) -> dict[str, Any]:
    members = fitted_returns(logs, discount)
    mean = float(members.mean())
    radius = float(t_radius(members)) * MEMBERS**0.5  # the members vary as the estimate would on other logs
    limit, first = time_limit(logs), np.flatnonzero(logs.time == 0)
    last = np.append(first[1:], len(logs.time)) - 2
    whole = first[logs.terminated[last] | logs.truncated[last]]
    unsupported = unsupported_share(logs)
    return {
        "discount": discount,
        "time_limit": limit,
        "episodes": len(first),
        "estimated_return": mean,
        "low": mean - radius,
        "high": mean + radius,
        "data_return": float(returns_to_go(logs, discount)[whole].mean()) if len(whole) else None,
        "unsupported": unsupported,
        "trusted": unsupported <= MOST_UNSUPPORTED,
    }
