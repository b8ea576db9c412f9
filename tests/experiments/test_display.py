import io
import logging
import sys
from types import SimpleNamespace

import pytest
from toy_runs import run

from ginrl.experiments.training import display


@pytest.fixture
def pace(monkeypatch, caplog):
    """Shows a phase whose epochs, or their updates, take those seconds, and returns the lines that were logged."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(display, "time", clock)
    caplog.set_level(logging.INFO)

    def show(seconds, total, updates=1):
        shown = display.ProgressDisplay("tune", {"recent/mean_return": 12.5, "recent/mean_success": 0.25}, shows=True)
        shown.start(0, total)
        for epoch, each in enumerate(seconds, 1):
            clock.now += each
            shown.show(epoch / updates)
        shown.close()
        return caplog.messages

    return show


def test_a_log_gets_a_line_at_intervals_and_forgets_a_slow_start(pace):
    assert pace([20] + [1] * 79, total=80) == [
        "tune: 1%, epoch 1/80, return 12.5, success 25%, 26 min left",
        "tune: 39%, epoch 31/80, return 12.5, success 25%, 49 s left",
        "tune: 76%, epoch 61/80, return 12.5, success 25%, 19 s left",
        "tune: 100%, epoch 80/80, return 12.5, success 25%, took 99 s",
    ]


def test_a_very_long_phase_says_so_once(pace):
    lines = pace([20] + [1.4] * 30, total=1000, updates=1000)  # the first update comes after a collection
    (warning,) = [line for line in lines if line.startswith("At this pace")]
    assert "'tune' takes 16 days more" in warning


def test_updates_that_compile_are_not_taken_for_the_pace(pace):
    lines = pace([60] * 3 + [0.01] * 400, total=125, updates=200)
    assert lines == ["tune: 1%, epoch 1/125, return 12.5, success 25%, 4 min left"]


@pytest.mark.parametrize("stream", [{"isatty": lambda self: True}, {"__module__": "ipykernel.iostream"}])
def test_a_terminal_and_a_notebook_get_a_bar_in_place_of_lines(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := type("Screen", (io.StringIO,), stream)())
    run(tmp_path)
    last = screen.getvalue().split("\r")[-1]
    assert last.startswith("train 100%|") and "epoch 2/2, return " in last
    assert "epoch 2/2" not in (tmp_path / "log.txt").read_text()


def test_a_stop_criterion_on_the_steps_sets_the_length(tmp_path):
    run(tmp_path, "Experiment.epochs = 1000", "Experiment.stop = {'env_steps': 50}")
    assert "train: 33%, epoch 1/3, " in (tmp_path / "log.txt").read_text()
