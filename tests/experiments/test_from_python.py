"""`train` with a Python program's own objects."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import toy_tutorial
from toy_envs import Cue
from toy_runs import PHASES, TINY, TINY_PPO, contents, records, stored

from ginrl.agent import PPO
from ginrl.data import UserError
from ginrl.experiments import train
from ginrl.experiments.storage.digests import Contents

NOTEBOOK = """
import gymnasium as gym
import numpy as np
from ginrl.data import Trajectory
from ginrl.experiments import load_policy, train

STEPS = 3

class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), float(action in {1, "right"}), self.time == STEPS, False, {}

episodes = [Trajectory.from_arrays(np.arange(4.0)[:, None], [1, 1, n % 2], [1, 1, n % 2], True) for n in range(4)]
settings = {"Experiment.env_mode": "async", "Experiment.env_workers": 1}
"""
BRIEFLY = {  # for the tutorial, which test_docs.py runs at its full length
    "pretrain/Experiment.train_batches_per_epoch": 1,
    "finetune/Experiment.train_batches_per_epoch": 1,
    "Experiment.env_steps": 800,
    "Experiment.heldout_episodes": 2,
    "Experiment.env_mode": "sync",
}


def test_a_notebook_s_environment_and_episodes_train_in_workers_and_the_run_goes_on_elsewhere(
    tmp_path, ginrl, monkeypatch
):
    manager = pytest.importorskip("jupyter_client.manager", reason="needs the dev extra")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    kernel = manager.KernelManager(transport="ipc", ip="kernel")
    kernel.start_kernel()
    client = kernel.blocking_client()

    def cell(code):
        shown = []
        reply = client.execute_interactive(code, timeout=300, output_hook=shown.append)["content"]
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        return next((each["content"]["data"] for each in shown if each["msg_type"] == "execute_result"), None)

    call = f"train({str(TINY)!r}, settings, env=Corridor, data=episodes)"
    try:
        client.start_channels()
        client.wait_for_ready(300)
        cell(f"import sys; sys.path.append({str(TINY.parent)!r})\n{NOTEBOOK}")
        assert "<th>heldout mean_return</th>" in cell(call)["text/html"]
        cell("STEPS = 1\nenv = Corridor(); env.reset(); assert env.step(0)[2]")  # the class is still the notebook's

        toy_tutorial.write_files(tmp_path)
        cell(toy_tutorial.IN_PYTHON.replace('budget, "runs/puck"', f'budget | {BRIEFLY}, "runs/puck"'))
        assert cell("env.steps")["text/plain"] == "25"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)

    phases = json.loads(Path("runs/puck/summary.json").read_text())["phases"]
    assert [phase["updates"] for phase in phases.values()] == [2, 2]
    [folder] = set(Path("runs").iterdir()) - {Path("runs/puck")}
    names = {"__name__": "__main__"}
    for part in NOTEBOOK.split("\n\n", 1):  # a kernel compiles the imports apart, which changes the bytecode
        exec(part, names)
    again = train(TINY, {"Experiment.env_mode": "sync"}, env=names["Corridor"], data=names["episodes"])
    assert again["dir"] == str(folder.absolute()) and again["phases"]["train"]["data"]["offline_episodes"] == 4
    before = contents(folder)
    names["STEPS"] = 5
    with pytest.raises(UserError, match="has changed since .*: __main__"):
        train(TINY, dir=folder, env=names["Corridor"], data=names["episodes"])
    with pytest.raises(UserError, match="with other content"):
        train([], dir=folder, data=names["episodes"][1:])
    assert contents(folder) == before

    shutil.move(folder, "moved")
    ginrl("train", "--dir", "moved", "-b", "Experiment.epochs = 3")
    assert json.loads(ginrl("evaluate", "moved", "--json").out)["mean_length"] == 3


def test_it_leaves_the_same_run_as_the_command(toy_data, tmp_path, ginrl):
    env = f"{TINY.with_name('toy_envs.py')}:Cue"
    command = ["--env", env, "--data", toy_data, "--seed", 3, "-b", "Agent.gamma = 0.5"]
    shown = ginrl("train", TINY, *command, "--dir", tmp_path / "command").out
    for name, (env, data) in {"files": (Cue, toy_data), "memory": (partial(Cue), stored(toy_data))}.items():
        result = train(TINY, {"Agent.gamma": np.float32(0.5)}, tmp_path / name, env=env, data=data, seed=3)
        assert records(tmp_path / name) == records(tmp_path / "command")
        assert str(result).splitlines()[:-1] == shown.splitlines()[:-1]
    assert (tmp_path / "files/config.gin").read_text() == (tmp_path / "command/config.gin").read_text()


def test_a_dict_takes_classes_and_references(tmp_path):
    bindings = {"Experiment.agent_type": PPO, "GymTask.env_id": "@Wage", "Experiment.select": "last"}
    assert train(TINY_PPO, bindings, tmp_path)["phases"]["train"]["heldout"]["mean_return"] == 6


def test_the_callback_gets_every_line_and_ends_the_run_so_that_it_resumes(tmp_path):
    seen = []

    def callback(record):
        seen.append(record)
        return record["epoch"] == 1

    rarely = [*PHASES, "Experiment.epochs = 3", "Experiment.ckpt_interval = 9", "Experiment.val_interval = 9"]
    phases = train(TINY, rarely, tmp_path, callback=callback)["phases"]
    assert list(phases) == ["first"] and phases["first"]["epochs"] == 1
    assert (tmp_path / "first/checkpoints/epoch-000001").is_dir()
    assert seen == list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))
    assert [phase["epochs"] for phase in train(TINY, rarely, tmp_path)["phases"].values()] == [3, 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"env": Cue()}, "not the Cue itself"),
        ({"env": [Cue, lambda: Cue()]}, "several environments"),
        ({"env": partial(Cue, (n for n in ()))}, "cannot be sent to a worker"),
        ({"data": {"observations": []}}, "it holds dict"),
        ({"data": []}, "it holds nothing"),
        ({"bindings": {"Agent.fbc_filter_func": lambda x: x}}, "marked @gin.configurable"),
        ({"env": partial(Cue), "bindings": {"Experiment.freeze": ["nothing"]}}, "has no weights"),
    ],
)
def test_what_a_run_cannot_use_is_refused_and_leaves_nothing(tmp_path, arguments, cause):
    with pytest.raises(UserError, match=cause):
        train(TINY, dir=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_only_the_variables_that_a_notebook_s_environment_reads_change_its_digest():
    def digest(**variables):
        exec(NOTEBOOK, cells := {"__name__": "__main__"})
        cells.update(variables)
        return Contents(cells["Corridor"]).digest

    assert digest() == digest(time=3.2) != digest(STEPS=4)  # it has an attribute `time`
