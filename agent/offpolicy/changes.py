"""Decides whether the heads may see the observations' changes.

A change gives away the previous action. Where stored actions hardly differ from one step to the next, as in human
demonstrations, a clone learns to repeat that action and fails on its own (Wen et al., arXiv 2010.14876).
"""

import logging
from dataclasses import replace

import numpy as np

from ...data import Batch
from ..learner import Setup

# Sampled medium policies on MuJoCo have 0.37 to 0.75, and clone well. The human demonstrations of the door have 0.94.
SMOOTH_CORRELATION = 0.85
WINDOWS = 512


def action_correlation(batch: Batch[np.ndarray]) -> float:
    """The correlation of the fixed data's actions with the actions before them. It is 0 if there are none, or if they
    never vary."""
    counts = batch.known & (batch.time[batch.rows] > 0)
    if batch.fresh is not None:
        counts &= ~batch.fresh
    actions = batch.actions[counts]
    previous = batch.rl2[batch.rows[counts], 1:]
    if not len(actions) or not (variance := actions.var(0).sum()):
        return 0.0
    return float(1 - np.square(actions - previous).sum(1).mean() / (2 * variance))


def can_use_observation_deltas(setup: Setup) -> bool:
    """Looks at a sample of the dataset, which is the same on every rank, and says so if the answer is no."""
    single_steps = replace(setup.sampling, max_steps=1, fixed_shape=False)
    windows = setup.dataset.sample(np.random.default_rng(0), WINDOWS, single_steps)
    correlation = action_correlation(Batch.pack(windows, setup.spaces))
    if correlation > SMOOTH_CORRELATION:
        message = "The data's actions are smooth (a correlation of %.2f from step to step), so the heads will not see "
        message += "the observations' changes, from which a clone would learn to repeat its last action."
        logging.getLogger("ginrl").info(message, correlation)
    return correlation <= SMOOTH_CORRELATION


def without_first_steps(batch: Batch[np.ndarray]) -> Batch[np.ndarray]:
    """Makes each window's first step context only, since its change is unknown, unless it starts an episode."""
    starts_window = np.diff(batch.rows, prepend=-2) > 1
    known = batch.known & ~(starts_window & (batch.time[batch.rows] > 0))
    return replace(batch, known=known, known_count=int(known.sum()))
