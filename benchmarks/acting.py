"""Acting with a full context: steps per CPU second, early and late in an episode."""

from dataclasses import replace
from itertools import count

import numpy as np

from ginrl.agent import Agent
from ginrl.data import Timesteps
from ginrl.experiments.runtime.distributed import DistributedRuntime

from .plain import PlainAgent
from .table import Rows
from .timing import REPEATS, Work, rates
from .workloads import DISCRETE, INPUTS, SIZES, OneBatch, make_agent

ENVIRONMENTS, CONTEXT = 8, 128
ROWS = np.random.default_rng(0).standard_normal((ENVIRONMENTS, INPUTS + DISCRETE.rl2_width), np.float32)


def stepping(agent: Agent, first_step: int) -> Work:
    policy, clock, slots = agent.policy(False, ENVIRONMENTS), count(first_step), np.arange(ENVIRONMENTS)
    observations, rl2 = {"observation": ROWS[:, :INPUTS].copy()}, ROWS[:, INPUTS:].copy()
    return lambda: len(
        policy.act(slots, Timesteps(observations, rl2, np.full(ENVIRONMENTS, next(clock)), None), False).actions
    )


def our_acting(name: str, first_step: int) -> Work:
    size = replace(SIZES[name], steps=CONTEXT)
    return stepping(make_agent(DISCRETE, size, OneBatch(DISCRETE, size, False), DistributedRuntime()), first_step)


def acting(repeats: int = REPEATS) -> Rows:
    for name, size in SIZES.items():
        plain = PlainAgent(DISCRETE, replace(size, steps=CONTEXT)).eval()
        works = {
            "ginrl": our_acting(name, 200),
            "plain": lambda plain=plain: len(plain.act(ROWS, 200, CONTEXT)),
            "late": our_acting(name, 10_000),
        }
        row = rates(works, repeats)
        late = row.pop("late")
        yield name, row | {"x plain": row["ginrl"] / row["plain"], "step 10,000 / step 200": late / row["ginrl"]}
