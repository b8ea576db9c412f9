"""A run's folder is not taken on trust: what it has lost is said, and what it recorded is kept."""

import json
import os
import shutil
from pathlib import Path

import pytest
from toy_runs import PHASES, TINY, checkpoint, column, contents, flags, python, records, run

from ginrl.data import UserError
from ginrl.envs import Task
from ginrl.experiments import load_policy, train
from ginrl.experiments.storage.checkpoints import Checkpoints

LONGER = "second/Experiment.epochs = 3"
ALLOWED = "Experiment.allow_missing_buffer = True"


@pytest.fixture
def copy(toy_run, tmp_path):
    return shutil.copytree(toy_run, tmp_path / "run")


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def warnings(caplog):
    return "\n".join(each.message for each in caplog.records if each.levelname == "WARNING")


def select(monkeypatch, *scores):
    remaining = iter(scores)
    monkeypatch.setattr(Task, "score", lambda self, metrics: next(remaining))


def test_without_a_folder_other_actors_are_another_run_and_each_command_finds_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def folder(*bindings):
        return train(TINY, ["Experiment.epochs = 1", *bindings])["dir"]

    two = folder()
    before = contents(Path(two))
    three, four = folder("Experiment.parallel_actors = 3"), folder("train/Experiment.parallel_actors = 4")
    assert [column(Path(each), "env_steps")[-1] for each in (two, three, four)] == [20, 30, 40]
    assert contents(Path(two)) == before
    train([], ["Experiment.epochs = 2", "Experiment.parallel_actors = 5"], two)
    assert folder("Experiment.epochs = 2", "Experiment.env_workers = 1") == two
    shutil.rmtree(two)
    assert folder("Experiment.parallel_actors = 3") == three


def test_a_resume_keeps_the_settings_and_scores_that_it_replaces(copy):
    heldout = json.loads((copy / "summary.json").read_text())["phases"]["second"]["heldout"]
    run(copy, *PHASES, LONGER, "Experiment.parallel_actors = 3")
    (resume,) = record(copy)["resumes"]
    assert [resume[key]["Experiment.parallel_actors"] for key in ("settings_before", "settings")] == [2, 3]
    assert resume["newest_checkpoint"] == "second/checkpoints/epoch-000002"
    assert resume["heldout_before"]["second"] == heldout


@pytest.mark.parametrize("binding", ["Experiment.parallel_actors = 3", "Experiment.stop = {'epoch': 1}"])
def test_a_command_that_trains_nothing_leaves_the_record_alone_and_says_so(binding, copy, toy_run, caplog):
    run(copy, *PHASES)
    assert not warnings(caplog)
    run(copy, *PHASES, binding)
    assert f"no effect on its scores: {binding.split()[0]}" in warnings(caplog)
    assert contents(copy) == contents(toy_run)


@pytest.mark.parametrize(
    "lose",
    [
        lambda buffer: shutil.rmtree(buffer),
        lambda buffer: (buffer / "fifo/buffer-0000000003.npz").unlink(),
        lambda buffer: os.truncate(buffer / "fifo/buffer-0000000003.npz", 100),
        lambda buffer: os.truncate(buffer / "fifo/buffer-0000000003.npz", 0),
    ],
    ids=["deleted", "one file missing", "one file cut short", "one file empty"],
)
def test_a_resume_without_its_whole_buffer_goes_on_only_when_told_to(lose, copy, toy_run, caplog):
    held = column(copy, "data/buffer_steps")[-1]
    lose(copy / "buffer")
    with pytest.raises(UserError, match=f"it held {held} steps.*{ALLOWED}"):
        run(copy, *PHASES, LONGER)
    assert records(copy) == records(toy_run) and contents(copy / "second") == contents(toy_run / "second")
    assert run(copy, *PHASES, LONGER, ALLOWED)["second"]["epochs"] == 3
    assert f"it held {held} steps" in warnings(caplog)


def test_the_next_phase_misses_the_buffer_of_the_one_before(copy):
    summary = json.loads((copy / "summary.json").read_text())
    del summary["phases"]["second"]
    (copy / "summary.json").write_text(json.dumps(summary))
    shutil.rmtree(copy / "second")
    shutil.rmtree(copy / "buffer")
    with pytest.raises(UserError, match="replay buffer is missing"):
        run(copy, *PHASES)


def test_what_a_full_buffer_dropped_by_itself_is_no_obstacle(tmp_path, caplog):
    bindings = [*PHASES, "first/Experiment.dset_max_size = 5", "second/Experiment.dset_max_size = 3"]
    run(tmp_path, *bindings)
    assert not warnings(caplog)
    (checkpoint(tmp_path, 2, "second") / "state.json").write_text("{")
    assert run(tmp_path, *bindings)["second"]["epochs"] == 2
    assert "had dropped its oldest" in warnings(caplog)


def test_training_again_for_a_deleted_checkpoint_is_announced_first(tmp_path, caplog):
    first = run(tmp_path, "Experiment.select = 'last'")["train"]["heldout"]
    shutil.rmtree(checkpoint(tmp_path, 2))
    caplog.clear()
    run(tmp_path, "Experiment.select = 'last'")
    assert caplog.text.index("heldout is scored a second time") < caplog.text.index("train, epoch 2: dev")
    assert record(tmp_path)["resumes"][-1]["heldout_before"]["train"] == first


@pytest.mark.parametrize("deleted, warning", [(0, "of those lost weights"), (2, "")], ids=["selected", "last"])
def test_a_finished_run_that_selected_an_earlier_checkpoint_is_not_trained_again(
    deleted, warning, tmp_path, monkeypatch, caplog
):
    select(monkeypatch, 9, 1, 1)
    summary = run(tmp_path)
    shutil.rmtree(checkpoint(tmp_path, deleted))
    before = contents(tmp_path)
    assert run(tmp_path) == summary and contents(tmp_path) == before
    assert warning in warnings(caplog) and bool(warning) == bool(warnings(caplog))


def test_a_lost_summary_and_lost_checkpoints_are_announced(copy, caplog):
    (copy / "summary.json").unlink()
    run(copy, *PHASES)
    assert "has lost the phase 'first'" in warnings(caplog)
    (copy / "summary.json").unlink()
    for phase in ("first", "second"):
        shutil.rmtree(copy / phase)
    run(copy, *PHASES)
    assert "'first' had run 2 epochs, but its checkpoints are gone" in warnings(caplog)


def test_only_training_needs_the_optimiser_s_state(tmp_path, ginrl, caplog):
    folder = tmp_path / "run"
    run(folder, "Experiment.score_heldout = False")
    for file in folder.rglob("optimizer.safetensors"):
        file.unlink()
    ginrl("evaluate", folder)
    assert load_policy(folder).act([1, 0]) in (0, 1)
    assert "heldout" in run(folder)["train"] and not warnings(caplog)
    run(tmp_path / "next", f"Run.init = '{folder}'", "Experiment.epochs = 0")

    before = contents(folder)
    with pytest.raises(UserError, match="weights are intact.*--init") as refused:
        run(folder, "Experiment.epochs = 3")
    assert "Remove" not in str(refused.value) and contents(folder) == before


def test_no_message_advises_a_removal_after_which_the_run_is_refused(copy):
    for file in (copy / "second").rglob("weights.safetensors"):
        file.write_text("")
    with pytest.raises(UserError, match="has lost its checkpoints. Give another --dir"):
        run(copy, *PHASES)


@pytest.mark.parametrize("hole", ["\0" * 99 + "\n", "\0" * 99, '{"phase": "sec\0\0\0\n'], ids=["line", "hole", "cut"])
def test_nul_bytes_in_the_metrics_are_dropped_with_a_warning(hole, copy, toy_run, caplog):
    from ginrl.experiments.analysis.report.history import History

    first, rest = (copy / "metrics.jsonl").read_text().split("\n", 1)
    (copy / "metrics.jsonl").write_text(f"{first}\n{hole}{rest}")
    assert History(copy).phases == History(toy_run).phases
    assert "NUL bytes from line 2" in warnings(caplog) and "\0" not in caplog.text
    run(copy, *PHASES, LONGER)
    assert records(copy)[: len(records(toy_run)) - 1] == records(toy_run)[:-1]


def test_lost_metrics_are_announced_and_none_is_doubled(copy, caplog):
    (copy / "metrics.jsonl").unlink()
    for epochs in (3, 4):
        run(copy, *PHASES, f"second/Experiment.epochs = {epochs}")
    assert warnings(caplog).count("its curves will have a gap") == 1
    assert len(column(copy, "heldout/mean_return")) == 1


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_every_file_has_the_umask_s_mode(umask, tmp_path):
    from safetensors.torch import save_file

    before = os.umask(umask)
    try:
        run(tmp_path, "Experiment.epochs = 1")
        exported = Checkpoints(tmp_path / "train/checkpoints")
        exported.export(lambda folder: (folder.mkdir(), save_file({}, folder / "model.safetensors")))
    finally:
        os.umask(before)
    files = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o666 & ~umask}


def test_the_table_says_which_epoch_was_selected_and_shows_success(ginrl, tmp_path, monkeypatch):
    select(monkeypatch, 1, 3, 2, 3, 1, 2)
    monkeypatch.setattr(Task, "metrics", lambda self, episode: {"return": 1.0, "success": 0.25})
    header, first, second, note, *_ = ginrl("train", TINY, *flags(*PHASES), "--dir", tmp_path).out.splitlines()
    assert header.split()[-4:] == ["heldout", "mean_success", "selected", "epoch"]
    assert (first.split()[-4:], second.split()[-3:]) == (["0.25", "1", "of", "2"], ["0", "of", "2"])
    assert "'second' are those of its incoming weights" in note


PACKAGE = """
import gin, gymnasium, toy_envs, toy_models
gymnasium.register("Departed-v0", toy_envs.Cue)
Wrapper = gin.external_configurable(gymnasium.wrappers.TimeLimit, "Wrapper", "departed")
Encoder = gin.external_configurable(toy_models.Awkward, "Encoder", "departed")
"""
LOAD = """
import sys
from ginrl.data import UserError
from ginrl.experiments import load_policy
print(load_policy(sys.argv[1]).act([1, 0]))
try:
    load_policy(sys.argv[2])
except UserError as error:
    print(error)
"""


def test_a_policy_loads_without_the_package_of_its_environment_but_not_of_its_encoder(ginrl, tmp_path, monkeypatch):
    (tmp_path / "installed").mkdir()
    (tmp_path / "installed/departed.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path / "installed")
    short = flags("Experiment.epochs = 0", "GymTask.wrappers = [@Wrapper]", "Wrapper.max_episode_steps = 4")
    for name, more in (("plain", []), ("encoder", flags("Experiment.tstep_encoder_type = @Encoder"))):
        ginrl("train", TINY, "--env", "departed:Departed-v0", *short, *more, "--dir", tmp_path / name)
    loaded = python("-c", LOAD, tmp_path / "plain", tmp_path / "encoder")
    assert loaded.returncode == 0, loaded.stderr
    action, refusal = loaded.stdout.splitlines()
    assert action in "01" and "@Encoder comes from a module that is not installed: departed" in refusal
