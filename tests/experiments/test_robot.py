"""env_mode = 'robot', and corrections. An epoch is 10 steps, and an episode 7."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from toy_robot import events
from toy_runs import TINY, TINY_PPO, column, flags, records, stored

from ginrl.agent import Decision
from ginrl.data import Batch, Spaces, Trajectory, UserError, Window, save_trajectory
from ginrl.envs import GymTask
from ginrl.envs.corrections import correction_in
from ginrl.envs.pool import SyncPool
from ginrl.envs.scenarios import FixedScenarios, Scenario
from ginrl.experiments import train
from ginrl.experiments.rollout.collector import Collector

ROBOT = ["Experiment.env_mode = 'robot'", "Experiment.parallel_actors = 1", "Experiment.recent_episodes = 2"]
UNSCORED = ["Experiment.dev_episodes = 0", "Experiment.score_heldout = False"]


def device(folder):
    return ["import toy_robot", "GymTask.env_id = @Device", f"Device.folder = {str(folder)!r}"]


def demonstrate(folder, number):
    episode = Trajectory.from_arrays(np.arange(4.0)[:, None] + number, np.zeros((3, 2)), np.ones(3), True)
    save_trajectory(folder / "data" / f"{number}.npz", episode)
    return f"OfflineDataset.path = {str(folder / 'data')!r}"


def test_it_is_opened_once_and_every_step_counts_also_those_that_score(tmp_path):
    phases = ["Run.phases = ['pretrain', 'finetune']", "pretrain/Experiment.train_timesteps_per_epoch = 0"]
    phases += ["Experiment.dev_episodes = 1", "Experiment.heldout_episodes = 1", "Experiment.val_interval = 2"]
    bindings = [*ROBOT, *device(tmp_path), *phases, demonstrate(tmp_path, 0), "Experiment.env_steps = 60"]
    result = train(TINY, bindings, tmp_path / "run")["phases"]
    happened = events(tmp_path)
    assert happened == ["open", *["step"] * result["finetune"]["env_steps"], "close"]
    # The last dev episode and the heldout one follow the budget, which covers both phases.
    assert [phase["env_steps"] for phase in result.values()] == [21, 60 + 7 + 7]
    scored = stored(tmp_path / "run/robot-episodes/scored")
    assert result["finetune"]["data"]["buffer_steps"] == 74 - 7 * len(scored) and len(scored) == 7


def test_a_killed_learner_leaves_it_closed_and_loses_no_step_and_the_data_may_grow(tmp_path):
    bindings = [*ROBOT, *UNSCORED, *device(tmp_path), demonstrate(tmp_path, 0), "Experiment.env_steps = 50"]
    bindings += ["Experiment.ckpt_interval = 50", "Experiment.val_interval = 50"]
    (tmp_path / "hold").write_text("24")
    command = [sys.executable, "-m", "ginrl.experiments", "train", TINY, *flags(*bindings), "--dir", tmp_path / "run"]
    with subprocess.Popen(command, cwd=Path(TINY).parent) as learner:
        while "held" not in events(tmp_path):
            assert learner.poll() is None
            time.sleep(0.02)
        learner.send_signal(signal.SIGKILL)
    (tmp_path / "hold").unlink()

    demonstrate(tmp_path, 1)
    summary = train(TINY, bindings, tmp_path / "run")["phases"]["train"]
    assert events(tmp_path) == ["open", *["step"] * 24, "held", "close", "open", *["step"] * 26, "close"]
    assert [len(each) for each in stored(tmp_path / "run/buffer")] == [7, 7, 7, 3, 7, 7, 7, 5]
    assert (summary["env_steps"], summary["train"]["episodes"], summary["data"]["offline_episodes"]) == (50, 6, 2)
    assert summary["dev"]["episodes"] == 2 and not records(tmp_path / "run", "dev/episodes")

    (tmp_path / "data/0.npz").unlink()
    with pytest.raises(UserError, match="with other content"):
        train(TINY, bindings, tmp_path / "run")


def test_an_error_closes_it_before_the_checkpoint_is_written(tmp_path, monkeypatch):
    from ginrl.experiments.storage.checkpoints import Checkpoints

    save, last_events = Checkpoints.save, []
    monkeypatch.setattr(Checkpoints, "save", lambda *a: (last_events.append(events(tmp_path)[-1]), save(*a)))

    def interrupt(record):
        if record["updates"] == 4:
            raise KeyboardInterrupt

    bindings = [*ROBOT, *UNSCORED, *device(tmp_path), "Experiment.ckpt_interval = 50", "Experiment.val_interval = 50"]
    with pytest.raises(KeyboardInterrupt):
        train(TINY, [*bindings, "Experiment.env_steps = 50"], tmp_path / "run", callback=interrupt)
    assert last_events == ["open", "close"]
    assert sum(map(len, stored(tmp_path / "run/robot-episodes"))) == events(tmp_path).count("step") >= 10


def test_phases_cannot_differ_in_the_robot(tmp_path):
    bindings = [*ROBOT, *device(tmp_path), "Run.phases = ['a', 'b']", "b/GymTask.max_episode_steps = 3"]
    with pytest.raises(UserError, match="cannot differ in GymTask.max_episode_steps"):
        train(TINY, bindings, tmp_path / "run")
    assert not events(tmp_path)


def test_a_correction_is_stored_marked_kept_as_a_demonstration_and_not_scored_as_a_success(tmp_path):
    bindings = [*device(tmp_path), "Device.corrected = True", "Experiment.parallel_actors = 1", "Experiment.epochs = 1"]
    bindings += ["Experiment.train_timesteps_per_epoch = 14", "Device.has_port = False"]
    train(TINY, bindings, tmp_path / "run")
    own, helped = stored(tmp_path / "run/buffer/fifo")
    assert not own.extras and helped.extras["corrected"].tolist() == [0, 0, 1, 1, 0, 0, 0]
    (piece,) = stored(tmp_path / "run/buffer/protected")
    assert piece.actions[1:].tolist() == helped.actions[2:4].tolist() == [[0.5, 1.0]] * 2
    assert piece.observations["observation"].ravel().tolist() == [1, 2, 3, 4] and not piece.terminated
    assert piece.first_step == 1 and piece.first_rl2.tolist() == pytest.approx([0, *helped.actions[0]])
    metrics = [column(tmp_path / "run", f"train/mean_{name}") for name in ("success", "assisted", "corrected")]
    assert metrics == [[0.5], [0.5], [pytest.approx(2 / 14)]]
    with pytest.raises(UserError, match="on-policy learner needs its own actions"):
        train(TINY_PPO, bindings, tmp_path / "ppo")


def test_a_takeover_costs_a_demonstration_s_return_in_learning_and_stored_rewards_stay_raw(tmp_path):
    bindings = [*device(tmp_path), "Device.corrected = True", "Experiment.parallel_actors = 1", "Experiment.epochs = 1"]
    bindings += ["Experiment.train_timesteps_per_epoch = 14", "Device.has_port = False", demonstrate(tmp_path, 0)]
    train(TINY, bindings, tmp_path / "run")
    own, helped = stored(tmp_path / "run/buffer/fifo")
    spaces = Spaces(Box(-99, 99, (1,)), Box(-1, 1, (2,)))
    batch = Batch.pack([Window(own, 0, 7), Window(helped, 0, 7)], spaces)
    assert own.rewards.tolist() == helped.rewards.tolist() == [0] * 6 + [1]
    assert batch.rewards.tolist() == [0] * 6 + [1] + [0, -3, 0, 0, 0, 0, 1]


def test_a_nudge_is_kept_with_the_whole_chunk_that_it_begins():
    episode = Trajectory.from_arrays(np.arange(21.0)[:, None], np.zeros((20, 2)), np.zeros(20), True)
    episode.extras["corrected"] = np.isin(np.arange(20), [0, 8, 11, 19]).astype(np.float32)
    pieces = episode.corrections(Spaces(Box(0, 20, (1,)), Box(-1, 1, (2,))).actions, chunk_length=5)
    assert [(each.first_step, len(each), each.terminated) for each in pieces] == [(0, 5, 0), (7, 9, 0), (18, 2, 1)]


def test_once_help_has_ended_its_share_is_0_and_the_run_serves_as_data_and_in_a_report(tmp_path, ginrl):
    bindings = [*ROBOT, *UNSCORED, *device(tmp_path), "Device.corrected = True", "Experiment.env_steps = 42"]
    train(TINY, [*bindings, "Experiment.recent_episodes = 1"], tmp_path / "run")
    assert 0 in column(tmp_path / "run", "recent/mean_corrected")
    assert json.loads(ginrl("data", "info", tmp_path / "run", "--json").out)["steps"] == 42
    ginrl("report", tmp_path / "run", "--out", tmp_path / "page.html")
    assert "recent/mean_return" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "info, action",
    [
        ({"success": True}, None),
        ({"intervene_action": 0}, 0),
        ({"intervene_action": None}, None),
        ({"is_intervention": False, "teleop_action": 1}, None),
        ({"is_intervention": True, "teleop_action": 1}, 1),
        ({"is_intervention": True, "action_intervention": torch.tensor(2)}, 2),
    ],
)
def test_the_names_of_a_correction(info, action):
    assert correction_in(info) == action


def test_a_correction_needs_its_action():
    with pytest.raises(UserError, match="teleop_action"):
        correction_in({"is_intervention": True})


def test_an_action_that_is_not_finite_is_not_sent(tmp_path):
    from toy_robot import Device

    class Broken:
        def act(self, slots, steps, greedy):
            return Decision(np.float32([[0, np.nan]]))

    spaces = Spaces(Device.observation_space, Box(-1, 1, (2,)))
    pool = SyncPool(GymTask(Device, {"folder": tmp_path}), "train", None, spaces, 1)
    with pytest.raises(UserError, match="NaN"):
        Collector(pool, spaces, "Device").run(Broken(), FixedScenarios([Scenario(0)]))
    assert events(tmp_path) == ["open"]
