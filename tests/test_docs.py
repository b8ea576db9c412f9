"""Follows the manual as a new user would: in an empty folder, with ginrl installed from a wheel."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toy_tutorial
from toy_runs import column

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run(command, folder, env=None):
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Environment variables under which ginrl is the wheel's, and its dependencies are this interpreter's."""
    folder = tmp_path_factory.mktemp("wheel")
    shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, "source"], folder)
    run(
        [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site", *folder.glob("*.whl")],
        folder,
    )
    path = os.pathsep.join([str(folder / "site/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = {**os.environ, "PYTHONPATH": str(folder / "site"), "PATH": path}
    where = run(["python", "-c", "import ginrl.gin_configs as shipped; print(shipped.__file__)"], folder, env)
    assert where.startswith(str(folder / "site"))
    return env


def follow(page, folder, env):
    """Writes each block that opens with a file's name, and runs each shell block."""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        if language == "bash":
            run(["bash", "-ec", text], folder, env)
        else:
            with (folder / re.match(r"# ([\w.]+)", text)[1]).open("a") as file:
                file.write(text)


def test_the_tutorial_beats_its_data_and_gets_the_policy_out(installed, tmp_path):
    (tmp_path / "agent.py").write_text("raise RuntimeError('a file of the user must not shadow ginrl.agent')")
    toy_tutorial.write_files(tmp_path)
    (tmp_path / "example.py").write_text(toy_tutorial.IN_PYTHON)
    printed = run(["python", "example.py"], tmp_path, installed)
    phases = json.loads((tmp_path / "runs/puck/summary.json").read_text())["phases"]
    data = phases["pretrain"]["data"]["offline_mean_return"]
    assert 0.7 * data < phases["pretrain"]["heldout"]["mean_return"] < 0
    assert 0.5 * data < phases["finetune"]["heldout"]["mean_return"] < 0
    assert abs(float(re.search(r"The puck ends at (\S+)", printed)[1])) < 0.15

    table = printed.partition("The run is in")[0]
    assert "finetune" in table and table in run(["bash", "-ec", toy_tutorial.AS_COMMANDS], tmp_path, installed)
    assert "which has finished" in (tmp_path / "runs/puck/log.txt").read_text()
    assert max(len(text.splitlines()) for text in (toy_tutorial.IN_PYTHON, toy_tutorial.AS_COMMANDS)) <= 10


def test_every_part_can_be_replaced(installed, tmp_path):
    follow("extending.md", tmp_path, installed)
    heldout = json.loads((tmp_path / "runs/lake/summary.json").read_text())["phases"]["pretrain"]["heldout"]
    assert (heldout["mean_return"], heldout["mean_fell"], heldout["mean_length"]) == (1, 0, 6)
    scores = column(tmp_path / "runs/reinforce", "dev/mean_return")
    played = column(tmp_path / "runs/reinforce", "train/mean_return")
    assert (scores[0], scores[-1]) == (0, 1) and played[0] < 0.1 and played[-1] > 0.8
    scores = column(tmp_path / "runs/parts", "dev/mean_return")
    errors = column(tmp_path / "runs/parts", "learn/reward_loss")
    assert scores[0] < -0.25 and max(scores) > -0.08 and errors[-1] < 0.3 * errors[0]

    actor = tmp_path / "my_actor.py"
    actor.write_text(actor.read_text().replace(".square().sum(-1)", ".square().sum()"))
    check = ["ginrl", "check", "parts.gin", "--env", "my_env.py:Opposite"]
    done = subprocess.run(check, cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "SharedNoiseActor (Agent.actor_type): cloning_loss gave a tensor of shape ()" in done.stderr

    encoders = tmp_path / "my_encoders.py"
    encoders.write_text(encoders.read_text().replace("self.d_output = width", "self.d_output = width + 1"))
    done = subprocess.run(["ginrl", "check", "lake.gin"], cwd=tmp_path, env=installed, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "Lookup returned shape (2, 16)" in done.stderr and "(2, 17)" in done.stderr


def test_the_robot_learns_from_its_demonstrations(installed, tmp_path):
    follow("robot.md", tmp_path, installed)
    phases = json.loads((tmp_path / "runs/arm/summary.json").read_text())["phases"]
    assert [phase["env_steps"] for phase in phases.values()] == [0, 300]
    assert json.loads((tmp_path / "score.json").read_text())["mean_success"] >= 0.8


def test_a_sweep_s_trial_takes_its_parameters_and_its_id(tmp_path):
    script = re.search(r"```sh\n(# trial.sh.*?)```", (ROOT / "docs/survival.md").read_text(), re.DOTALL)[1]
    env = os.environ | {"WANDB_RUN_ID": "trial", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    run(["bash", "-c", script, "trial.sh", "Experiment.learning_rate=1e-05", "Experiment.epochs=1"], tmp_path, env)
    record = json.loads((tmp_path / "runs/trial/run.json").read_text())
    assert (record["id"], record["settings"]["Experiment.learning_rate"]) == ("trial", 1e-5)


def test_the_map_of_the_code_names_only_what_exists():
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", (ROOT / "docs/code.md").read_text())
    folders = [ROOT, *(ROOT / name for name in ("data", "encoders", "agent", "agent/offpolicy", "experiments"))]
    folders.append(ROOT / "gin_configs")
    assert len(paths) > 40
    assert [path for path in paths if not any((folder / path).exists() for folder in folders)] == []


def anchors(page):
    """Those of its headings, as GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in anchors(path), f"{target}#{anchor}"
