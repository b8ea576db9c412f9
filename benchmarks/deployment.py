"""A trained policy in the user's own loop: `act` against the exported file, and against `act_batch`."""

from functools import partial

import gin
import numpy as np

from ginrl.agent.learner import Learner
from ginrl.data import Spaces
from ginrl.experiments.experiment import Experiment
from ginrl.experiments.export.conversion import open_session
from ginrl.experiments.export.writing import checked_model
from ginrl.experiments.loading.acting import ACTING_ONLY, TrainedPolicy
from ginrl.experiments.loading.request import ConfigRequest

from .table import Rows
from .timing import REPEATS, Work, rates
from .workloads import CONTINUOUS, DISCRETE, INPUTS

EPISODES = 64
CONFIGS = {"quickstart": DISCRETE, "offline_to_online": CONTINUOUS, "ppo": DISCRETE}
OBSERVATIONS = np.random.default_rng(0).standard_normal((EPISODES, INPUTS), np.float32)
REWARDS = np.ones(EPISODES, np.float32)


def untrained(config: str, spaces: Spaces) -> Learner:
    with ConfigRequest([config], ACTING_ONLY).load().active(), gin.config_scope(["finetune"]):
        return Experiment().make_learner(spaces)


def one_episode(policy: TrainedPolicy) -> Work:
    def work() -> float:
        policy.act(OBSERVATIONS[0], 1.0, greedy=True)
        return 1

    return work


def many_episodes(policy: TrainedPolicy) -> Work:
    first = np.zeros(EPISODES, bool)
    return lambda: len(policy.act_batch(OBSERVATIONS, REWARDS, first, greedy=True))


def exported_episode(learner: Learner, spaces: Spaces) -> Work:
    model, facts = checked_model(learner, spaces, {})
    session = open_session(model)
    state = np.zeros((1, facts["state_size"]), np.float32)

    def work() -> float:
        nonlocal state
        inputs = {"observation": OBSERVATIONS[0][None], "reward": np.array([1.0], np.float32), "state": state}
        actions, state = session.run(None, inputs)
        return len(actions)

    return work


def deployment(repeats: int = REPEATS, configs: dict[str, Spaces] = CONFIGS) -> Rows:
    """Greedy steps per CPU second. The 64 calls that `act_batch` replaces are of one policy, their fastest case."""
    for config, spaces in configs.items():
        learner = untrained(config, spaces)
        policy = TrainedPolicy(learner.policy(False), spaces, partial(learner.policy, False))
        works = {
            "act": one_episode(policy),
            "exported": exported_episode(learner, spaces),
            "act_batch": many_episodes(policy),
        }
        found = rates(works, repeats)
        yield config, found | {f"{name} / act": found[name] / found["act"] for name in ("exported", "act_batch")}
