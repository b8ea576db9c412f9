"""The shipped configs learn alike in any unit of the observations and the rewards."""

import numpy as np
import pytest

from ginrl.data import Trajectory
from ginrl.experiments import load_policy, train

SIGN = ["import toy_bandits", "GymTask.env_id = @Sign", "Experiment.env_mode = 'sync'"]
SIGN += ["Experiment.heldout_episodes = 200", "Experiment.val_interval = 100", "Experiment.select = 'last'"]
ONLINE = ["Experiment.env_steps = 1200", "Agent.warmup_env_steps = 0", "Experiment.max_seq_len = 1"]
ONLINE += ["Experiment.train_batches_per_epoch = 80", "Agent.average_rate = 0.1", "Experiment.lr_warmup_steps = 0"]
BUDGETS = {"ppo": ["Experiment.epochs = 8", "Experiment.train_timesteps_per_epoch = 32"], "online": ONLINE}


@pytest.mark.parametrize(
    ("config", "unit", "offset", "pay"), [("ppo", 10, 101325, 1), ("ppo", 1e-3, 0, 1e-4), ("online", 0.1, 293, 1e-4)]
)
def test_the_sign_of_a_reading_is_learnt(config, unit, offset, pay, tmp_path):
    units = [f"Sign.unit = {unit}", f"Sign.offset = {offset}", f"Sign.pay = {pay}"]
    [phase] = train(config, [*SIGN, *units, *BUDGETS[config]], tmp_path)["phases"].values()
    assert phase["heldout"]["mean_return"] / pay > 0.9  # chance is 0.5


def test_a_drift_in_an_entry_that_was_constant_in_the_data_changes_no_action(tmp_path):
    walks = np.random.default_rng(0).uniform(-1, 1, (20, 6))
    data = [Trajectory.from_arrays(np.c_[x, np.full(6, 0.5)], x[:-1, None], np.zeros(5), truncated=True) for x in walks]
    train("offline", ["Experiment.epochs = 1", "Experiment.train_batches_per_epoch = 5"], tmp_path, data=data)
    still, drifted = (load_policy(tmp_path).act(np.float32([0.3, entry]), greedy=True) for entry in (0.5, 0.51))
    assert still == drifted
