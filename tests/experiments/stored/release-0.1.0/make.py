"""Wrote this folder, with ginrl 0.1.0 (commit 9ca5847) installed. Never run it with a later version."""

import json
import os
import shutil
from pathlib import Path

from ginrl.experiments import load_policy, train
from ginrl.experiments.playback import collect
from ginrl.experiments.request import Request

os.chdir(Path(__file__).parent)
collect(None, Request(["sources/ppo.gin"]), "random", 2, Path("episodes"))
commands = {name: [f"sources/{name}.gin"] for name in ("agent", "subclass", "multitask", "ppo", "language")}
commands["offline_to_online"] = ["offline_to_online", "sources/shrink.gin"]
decisions = {}
for name, configs in commands.items():
    run = Path("runs", name)
    train(configs, ["OfflineDataset.path = 'episodes'"] * (name == "offline_to_online"), run)
    policy = load_policy(run)
    decisions[name] = []
    for observation in ["yes", "no"] if name == "language" else [[1, 0], [-1, 0.25], [-1, 0.5]]:
        action = policy.act(observation, reward=0.5, greedy=True)
        chances = None if policy.probabilities is None else policy.probabilities.tolist()
        action = action.tolist() if hasattr(action, "tolist") else action
        decisions[name].append({"observation": observation, "action": action, "probabilities": chances})

    # Left out: the log, the export, and the folders of the machine that made the run.
    record = json.loads((run / "run.json").read_text()) | {"code_folders": [], "git_commit": None}
    record["data"] = {Path(path).name: digest for path, digest in record["data"].items()}
    (run / "run.json").write_text(json.dumps(record, indent=2) + "\n")
    for path in (run / "log.txt", run / ".lock"):
        path.unlink(missing_ok=True)
    for path in run.glob("*/export"):
        shutil.rmtree(path)
Path("decisions.json").write_text(json.dumps(decisions, indent=1) + "\n")
