"""`ginrl collect` that is stopped keeps what it played, and does not pass it off as the whole."""

import errno

import numpy as np
import pytest
from toy_envs import Cue
from toy_runs import TINY, stored

from ginrl.data import UserError
from ginrl.experiments.commands.playback import collect
from ginrl.experiments.loading.request import ConfigRequest


def after(calls, function, error):
    remaining = iter(range(calls))

    def failing(*args, **kwargs):
        if next(remaining, None) is None:
            raise error
        return function(*args, **kwargs)

    return failing


@pytest.mark.parametrize(
    "owner, name, error, raised",
    [
        (Cue, "reset", KeyboardInterrupt(), KeyboardInterrupt),
        (np, "savez", OSError(errno.ENOSPC, "No space left on device"), UserError),
    ],
    ids=["Ctrl-C", "full disk"],
)
def test_what_was_played_is_kept_and_marked(owner, name, error, raised, tmp_path, monkeypatch, caplog):
    request = ConfigRequest([TINY], bindings=["Experiment.parallel_actors = 1"])
    collect(None, request, "random", 3, tmp_path / "whole")
    assert len(stored(tmp_path / "whole")) == 3 and "unfinished" not in caplog.text

    monkeypatch.setattr(owner, name, after(6, getattr(owner, name), error))
    with pytest.raises(raised):
        collect(None, request, "random", 100, tmp_path / "part")
    assert len(stored(tmp_path / "part")) in (5, 6) and "is unfinished" in caplog.text
