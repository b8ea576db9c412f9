"""Interruptions, damage, and what may change when a run goes on."""

import json
import shutil
import signal

import pytest
from toy_runs import (
    NO_ENVIRONMENT,
    PHASES,
    TINY,
    checkpoint,
    column,
    contents,
    differing,
    epochs_kept,
    flags,
    python,
    records,
    run,
    stored,
    tensors,
)

from ginrl.data import UserError
from ginrl.envs import Task
from ginrl.experiments import load_policy, train
from ginrl.experiments.storage.folder import RunFolder

STOPPABLE = ["import toy_models", "Experiment.agent_type = @interruptible", "Experiment.log_interval = 1"]


@pytest.fixture
def moved(toy_run, tmp_path):
    return shutil.copytree(toy_run, tmp_path / "moved run é")


def interrupt(folder, bindings, place, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("TOY_STOP", f"{place} SIGINT")
        run(folder, *bindings)


def test_after_kill_9_an_offline_run_ends_bit_for_bit_as_if_unbroken(toy_data, tmp_path):
    bindings = [*STOPPABLE, *PHASES, *NO_ENVIRONMENT, f"OfflineDataset.path = '{toy_data}'", "Experiment.epochs = 4"]
    bindings += ["Experiment.val_interval = 2", "Experiment.ckpt_interval = 2", "Experiment.lr_warmup_steps = 7"]
    broken, whole = tmp_path / "broken", tmp_path / "whole"
    killed = python(
        "-m", "ginrl.experiments", "train", TINY, *flags(*bindings), "--dir", broken, TOY_STOP="second 3 SIGKILL"
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert (epochs_kept(broken, "second"), records(broken)[-1]["epoch"]) == ([0, 2], 3)
    with (broken / "metrics.jsonl").open("a") as file:
        file.write('{"phase": "sec')
    assert run(broken, *bindings) == run(whole, *bindings)
    assert records(broken) == records(whole)
    for kind in ("weights", "optimizer"):
        assert not differing(tensors(broken, 4, "second", kind), tensors(whole, 4, "second", kind))


def test_offline_heldout_losses_are_the_same_when_put_off(toy_data, tmp_path):
    bindings = [*NO_ENVIRONMENT, f"OfflineDataset.path = '{toy_data}'", "Experiment.epochs = 1"]
    run(tmp_path / "later", *bindings, "Experiment.score_heldout = False")
    assert run(tmp_path / "later", *bindings) == run(tmp_path / "at once", *bindings)


def test_an_online_run_keeps_its_checkpointed_episodes_and_counters(tmp_path, monkeypatch):
    bindings = [*STOPPABLE, "Experiment.epochs = 3"]
    interrupt(tmp_path, bindings, "train 2", monkeypatch)
    state = json.loads((checkpoint(tmp_path, 2) / "state.json").read_text())
    kept = dict(sorted(contents(tmp_path / "buffer/fifo").items())[: state["dataset"]["buffer_serial"]])
    summary = run(tmp_path, *bindings)["train"]
    assert kept and kept.items() < contents(tmp_path / "buffer/fifo").items()
    assert len(stored(tmp_path / "buffer/fifo")) == summary["data"]["buffer_trajectories"]
    assert [record["updates"] for record in records(tmp_path, "learn/loss")] == [1, 2, 3, 4, 5, 6]
    state = json.loads((checkpoint(tmp_path, 3) / "state.json").read_text())
    assert (summary["env_steps"], state["learner"]["exploration_steps"]) == (60, 30)


def test_a_moved_run_takes_more_epochs_and_other_workers_from_its_folder_alone(moved, toy_run):
    phases = train([], ["second/Experiment.epochs = 3", "Experiment.parallel_actors = 3"], moved)["phases"]
    assert (phases["second"]["epochs"], phases["second"]["env_steps"]) == (3, 110)
    assert records(moved)[: len(records(toy_run)) - 1] == records(toy_run)[:-1]
    assert len(column(moved, "heldout/mean_return")) == 2
    assert len(json.loads((moved / "run.json").read_text())["resumes"]) == 1


def test_an_extension_that_is_interrupted_can_be_taken_back(tmp_path, monkeypatch):
    summary, lines = run(tmp_path, *STOPPABLE), records(tmp_path)
    interrupt(tmp_path, [*STOPPABLE, "Experiment.epochs = 9"], "train 2", monkeypatch)
    assert (run(tmp_path, *STOPPABLE), records(tmp_path)) == (summary, lines)


@pytest.mark.parametrize(
    "binding, message",
    [
        ("Agent.gamma = 0.5", "Agent.gamma: 0.999 there, 0.5 now"),
        ("second/Agent.tau = 0.5", "second/Agent.tau: 0.003 there, 0.5 now"),
        ("Experiment.epochs = 1", "has run 2 epochs already"),
        ("Experiment.epochs = 3", "Extend the last one only"),
        ("OfflineDataset.path = '{data}'", "the data: "),
    ],
)
def test_other_settings_are_refused_with_the_difference(binding, message, moved, toy_run, toy_data):
    with pytest.raises(UserError, match=message):
        run(moved, *PHASES, binding.format(data=toy_data))
    assert contents(moved) == contents(toy_run)


def test_a_run_that_failed_before_its_first_checkpoint_may_be_corrected(tmp_path):
    with pytest.raises(UserError, match="n_heads"):
        run(tmp_path, "TformerTrajEncoder.n_heads = 99")
    with pytest.raises(UserError, match="holds nan"):
        run(tmp_path, "GymTask.env_id = @Faulty", "Faulty.fault = 'nan'")
    assert run(tmp_path)["train"]["epochs"] == 2


def test_a_folder_that_is_held_or_is_not_a_run_is_refused(moved, toy_run, tmp_path):
    with RunFolder(moved).claim(), pytest.raises(UserError, match="Another process is training"):
        run(moved, *PHASES)
    assert contents(moved) == contents(toy_run)
    with pytest.raises(UserError, match="is not a ginrl run, and is not empty"):
        run(tmp_path)


@pytest.mark.parametrize("file", ["weights.safetensors", "state.json"])
def test_a_damaged_newest_checkpoint_is_set_aside_and_made_again(file, moved, caplog):
    path = checkpoint(moved, 2, "second") / file
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="damaged"):
        load_policy(moved, "last")
    assert run(moved, *PHASES)["second"]["updates"] == 8
    assert "Using the checkpoint before it" in caplog.text
    assert len(list(moved.glob("second/checkpoints/damaged-epoch-000002-*"))) == 1
    assert [record["updates"] for record in records(moved, "learn/loss")] == [2, 4, 6, 8]
    assert load_policy(moved, "last").act([1, 0]) in (0, 1)


def test_a_damaged_checkpoint_off_the_schedule_is_set_aside_too(tmp_path, monkeypatch):
    bindings = [*STOPPABLE, "Experiment:\n epochs = 4\n ckpt_interval = 2\n val_interval = 9\n select = 'last'"]
    interrupt(tmp_path, bindings, "train 3", monkeypatch)
    (checkpoint(tmp_path, 3) / "state.json").write_text("{")
    run(tmp_path, *bindings)
    assert epochs_kept(tmp_path) == [0, 2, 4] and any(tmp_path.glob("train/checkpoints/damaged-epoch-000003-*"))


def test_a_damaged_best_checkpoint_gives_way_to_a_later_one(tmp_path, monkeypatch, caplog):
    scores = iter([9, 1, 1, 2])
    monkeypatch.setattr(Task, "score", lambda self, metrics: next(scores))
    run(tmp_path, "Experiment.score_heldout = False")
    (checkpoint(tmp_path, 0) / "weights.safetensors").write_text("")
    with pytest.raises(UserError, match="damaged.*Resume with more epochs"):
        run(tmp_path)
    assert run(tmp_path, "Experiment.epochs = 3")["train"]["checkpoint"].endswith("epoch-000003")
    assert "It was the best" in caplog.text


def test_a_phase_whose_only_checkpoint_is_damaged_can_start_again(tmp_path, monkeypatch):
    interrupt(tmp_path, [*STOPPABLE, *PHASES], "second 0", monkeypatch)
    (checkpoint(tmp_path, 0, "second") / "state.json").write_text("{")
    with pytest.raises(UserError, match="Remove .*second/checkpoints to start its phase again"):
        run(tmp_path, *STOPPABLE, *PHASES)
    shutil.rmtree(tmp_path / "second/checkpoints")
    assert run(tmp_path, *STOPPABLE, *PHASES)["second"]["updates"] == 8


def test_an_environment_that_keeps_failing_costs_no_finished_epoch(tmp_path):
    faulty = ["GymTask.env_id = @Faulty", "Faulty.first_seed = 2000000", "Experiment.start_collecting_at_epoch = 3"]
    with pytest.raises(UserError, match="after 3 restarts"):
        run(tmp_path, *faulty, "Experiment:\n epochs = 9\n ckpt_interval = 9\n val_interval = 9")
    assert epochs_kept(tmp_path) == [0, 3]


def test_an_earlier_phase_s_checkpoints_are_not_needed_to_go_on(moved):
    shutil.rmtree(moved / "first")
    assert run(moved, *PHASES, "second/Experiment.epochs = 3")["second"]["updates"] == 10


def test_a_lost_selected_checkpoint_is_an_error_and_not_another_one(tmp_path):
    run(tmp_path, "Experiment.select = 'last'")
    shutil.rmtree(checkpoint(tmp_path, 2))
    with pytest.raises(UserError, match="no checkpoint 'train/epoch-000002'"):
        load_policy(tmp_path)


def test_a_checkpoint_that_cannot_be_written_leaves_the_one_before(moved):
    (moved / "second/checkpoints/.draft").write_text("in the way")
    with pytest.raises(UserError, match="Cannot write the checkpoint.*intact"):
        run(moved, *PHASES, "second/Experiment.epochs = 3")
    assert RunFolder(moved).find("last")[1].path.name == "epoch-000002"


@pytest.mark.parametrize("file", ["run.json", "summary.json", "second/checkpoints/epoch-000002/state.json"])
def test_a_newer_format_is_refused(file, moved):
    (moved / file).write_text(json.dumps(json.loads((moved / file).read_text()) | {"format": 99}))
    before = contents(moved)
    with pytest.raises(UserError, match="has format 99.*Upgrade"):
        run(moved, *PHASES)
    assert contents(moved) == before
