"""Prints the estimate of d3rlpy's FQE for each replay that it is given. It runs in d3rlpy's own environment.

d3rlpy takes no policy with memory, so it looks up the action that ginrl's policy chose at each logged observation. It
has about as many updates as ginrl. Its default rate and target interval suit a hundred times more, so both are faster.
"""

import contextlib
import json
import sys
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

UPDATES = 3600


def estimate(path: str, discount: float) -> float:
    logs = dict(np.load(path))
    observations = (logs["observations"] - logs["observations"].mean(0)) / logs["observations"].std(0)
    plans, scale = logs["plans"][:, 0], float(np.abs(logs["rewards"]).mean() / (1 - discount))
    chosen = {row.tobytes(): action for row, action in zip(observations, plans, strict=True)}
    chosen[np.zeros_like(observations[0]).tobytes()] = plans[0]  # d3rlpy's filler after a terminal step

    def look_up(batch: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(np.stack([chosen[row.tobytes()] for row in batch.numpy()]))

    episodes = []
    first = np.flatnonzero(logs["time"] == 0)
    for rows in np.split(np.arange(len(plans)), first[1:]):
        terminated = bool(logs["terminated"][rows].any())
        rows = rows[:-1] if terminated else rows  # d3rlpy keeps no terminal observation
        arrays = observations[rows], logs["actions"][rows], logs["rewards"][rows, None] / scale
        episodes.append(d3rlpy.dataset.Episode(*arrays, terminated))

    d3rlpy.seed(0)
    config = d3rlpy.ope.FQEConfig(learning_rate=3e-4, gamma=discount, target_update_interval=10)
    fqe = d3rlpy.ope.FQE(SimpleNamespace(impl=SimpleNamespace(predict_best_action=look_up)), config)
    buffer = d3rlpy.dataset.ReplayBuffer(d3rlpy.dataset.InfiniteBuffer(), episodes=episodes)
    fqe.fit(buffer, UPDATES, UPDATES, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    return float(fqe.predict_value(observations[first], plans[first]).mean()) * scale


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # numbers under 1e-38 would slow the updates
    with contextlib.redirect_stdout(sys.stderr):
        estimates = [estimate(path, float(sys.argv[1])) for path in sys.argv[2:]]
    print(json.dumps(estimates))
