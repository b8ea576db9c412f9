"""What leaves a run's folder holds no secret and no private path, and is written whole or not at all."""

import errno
import logging
import sys
from pathlib import Path

import pytest
from toy_runs import run

from ginrl.experiments.runtime.console import messages
from ginrl.experiments.runtime.privacy import shareable, shareable_folder


@pytest.mark.parametrize(
    "value, shown",
    [
        ({"GymTask.kwargs": {"api_key": "a", "size": 3}}, {"GymTask.kwargs": {"api_key": "(hidden)", "size": 3}}),
        ({"Robot.password": 1234, "Robot.auth": None}, {"Robot.password": "(hidden)", "Robot.auth": None}),
        ([{"X-Api-Key": "a", "HF_TOKEN": ("b",)}], [{"X-Api-Key": "(hidden)", "HF_TOKEN": "(hidden)"}]),
        (["--token", "a", "--fast", "--password=b"], ["--token", "(hidden)", "--fast", "--password=(hidden)"]),
        ("https://ann:p@ss@host/a/b/c?token=x&n=2", "https://(hidden)@host/a/b/c?token=(hidden)&n=2"),
        ("kwargs={'secret': 'a, b', 'n': 2}, gamma=0.9", "kwargs={'secret': (hidden), 'n': 2}, gamma=0.9"),
        (["sk-abcdefghijklmnop", "9f8e7d6c5b4a39281706f5e4"], ["(hidden)", "(hidden)"]),
        (["/home/ann/a.npz", "task=/Users/bo/a b/c.py:Env"], ["~/a.npz", "task=~/a b/c.py:Env"]),
        ("/scratch/ann/my data/hopper/medium.hdf5", ".../hopper/medium.hdf5"),
    ],
)
def test_secrets_and_paths_are_hidden(value, shown):
    assert shareable(value) == shown


def test_ordinary_settings_are_kept():
    settings = {"a/Agent.max_new_tokens": 5, "Model.tokenizer": "org/SmolLM2-135M", "Keys.mask_key": "mask"}
    settings |= {"GymTask.env_id": "ALE/PandaPickAndPlaceJoints2D-v3", "Data.path": "data/root/home/a", "X.bypass": "a"}
    assert shareable(settings) == settings


def test_a_sweep_s_folder_loses_the_value_that_was_a_path():
    assert shareable_folder("path=_home_ann_data_12ab34-seed1") == "path=12ab34-seed1"
    assert shareable_folder("gamma=0.9,api_key=abc-seed1") == "gamma=0.9,api_key=(hidden)-seed1"


ENVIRONMENT = """
from toy_envs import Cue

def Remote(api_key, assets):
    return Cue()
"""


def test_no_output_holds_a_secret_or_a_home_path(tmp_path, monkeypatch, ginrl):
    home = tmp_path / "annabel"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setattr(sys, "argv", [str(home / "train.py"), "hunter"])
    (home / "remote_env.py").write_text(ENVIRONMENT)
    runs = [home / f"{name}-12ab34-seed0" for name in ("a", "b/a")]
    for number, folder in enumerate(reversed(runs)):
        kwargs = {"api_key": f"hunter{number}", "assets": str(home / str(number))}
        loggers = [f"Experiment.log_to_{name} = True" for name in ("wandb", "tensorboard")]
        run(folder, f"GymTask.env_id = '{home}/remote_env.py:Remote'", f"GymTask.kwargs = {kwargs}", *loggers)
    out = tmp_path / "out"
    ginrl("report", *runs, "--out", out / "report.html", "--figures", out)
    printed = ginrl("compare", *runs, "--csv", out / "a.csv", "--latex", out / "a.tex", "--json").out
    (out / "a.json").write_text(printed)

    (uploaded,) = runs[0].glob("wandb/offline-run-*")
    files = [*out.iterdir(), *uploaded.glob("*.wandb"), *uploaded.glob("files/*"), *runs[0].glob("tensorboard/*")]
    assert [file.name for file in files if any(word in file.read_bytes() for word in (b"hunter", b"annabel"))] == []
    assert "~/1" in (out / "report.html").read_text() and b"~/1" in next(uploaded.glob("*.wandb")).read_bytes()


@pytest.mark.parametrize(
    "command, flag, name",
    [("export", "--out", "a.onnx"), ("report", "--out", "a.html"), ("compare", "--csv", "a.csv")],
)
def test_a_full_disk_is_named_and_leaves_the_old_file(command, flag, name, toy_run, tmp_path, monkeypatch, ginrl):
    def fill_up(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    if command == "export":
        pytest.importorskip("onnxscript")
    (out := tmp_path / name).write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    error = ginrl(command, toy_run, flag, out, status=2).err
    assert f"Cannot write {out}: " in error and "No space left" in error
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_line_is_shown_once_when_the_root_logger_gains_a_handler(monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])
    with messages():
        logging.getLogger("ginrl").info("before")
        logging.basicConfig(format="%(message)s")  # as an environment's own call of `logging.warning` does
        logging.getLogger("ginrl").info("after")
    assert capsys.readouterr().err.split() == ["before", "after"]
