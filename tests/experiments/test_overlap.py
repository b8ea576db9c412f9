"""Playing while learning. An epoch of the tiny config takes 20 steps, in four episodes, and makes two updates."""

import threading

import pytest
from toy_runs import column, differing, epochs_kept, records, run, tensors

from ginrl.agent import Agent
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.runtime.background import _Guarded

LONG = ["Experiment.epochs = 9", "Experiment.val_interval = 3", "Experiment.ckpt_interval = 50"]
LONG += ["Experiment.task = @Judged()", "Judged.scores = [0, 9, 1, 2]", "Experiment.env_workers = 1"]


def test_scoring_that_ends_epochs_later_leaves_the_files_of_a_run_that_waits(tmp_path, monkeypatch):
    in_turns = run(tmp_path / "sync", *LONG)
    act, begin_epoch = _Guarded.act, Agent.begin_epoch
    late, in_threads = threading.Event(), set()

    def held_up(policy, slots, steps, greedy):
        assert threading.current_thread() is not threading.main_thread()
        in_threads.add(greedy)
        assert not greedy or late.wait(60)
        return act(policy, slots, steps, greedy)

    monkeypatch.setattr(_Guarded, "act", held_up)
    monkeypatch.setattr(Agent, "begin_epoch", lambda self, n, rng: (n == 5 and late.set(), begin_epoch(self, n, rng)))
    assert run(tmp_path / "async", *LONG, "Experiment.env_mode = 'async'") == in_turns
    assert in_threads == {False, True} and in_turns["train"]["checkpoint"].endswith("000003")
    assert records(tmp_path / "async") == records(tmp_path / "sync")
    assert epochs_kept(tmp_path / "async") == epochs_kept(tmp_path / "sync") == [3, 9]
    for state in ("3", "9"):
        paths = [tmp_path / mode / f"train/checkpoints/epoch-00000{state}/state.json" for mode in ("async", "sync")]
        assert paths[0].read_text() == paths[1].read_text()
    assert not differing(tensors(tmp_path / "async", 3), tensors(tmp_path / "sync", 3))


def test_learning_lags_by_an_epoch_but_for_the_first_and_the_last(tmp_path, monkeypatch):
    seen, update = [], Agent._update
    monkeypatch.setattr(
        Agent, "_update", lambda self, *a: (seen.append(self.setup.dataset.steps()), update(self, *a))[1]
    )
    run(tmp_path, "Experiment.epochs = 4")
    held = column(tmp_path, "data/buffer_steps")
    assert seen[::2] == [held[0], held[0], held[1], held[3]] and len(set(held)) == 4


@pytest.mark.parametrize(
    "config, bindings, ranks, updates",
    [
        ("online", [], 1, 25_000),
        ("manipulation", [], 1, 12_500),
        ("online", ["Experiment.parallel_actors = 1024"], 1, 25_000),
        ("online", ["Experiment.parallel_actors = 10"], 2, 25_000),
        ("online", ["Experiment.train_batches_per_epoch = 8"], 1, 1000),
        ("online", ["finetune/Experiment.train_batches_per_epoch = 0"], 1, 0),
    ],
)
def test_updates_follow_the_steps_unless_their_number_is_bound(config, bindings, ranks, updates):
    with ConfigRequest([config], bindings, ["CartPole-v1"]).plan(None).config.active():
        experiment = experiment_of("finetune")
    assert experiment.total_epochs(0, 0, ranks) * experiment.updates_per_epoch(ranks) == updates
