import gc
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gin
import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_VIDEODRIVER="dummy", OMP_NUM_THREADS="1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
gc.set_threshold(50_000)  # with torch and the simulators imported, each full collection is slow
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
sys.path.append(str(Path(__file__).with_name("toys")))  # by plain names, as workers import a user's modules


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files: `data/` and `reference/`."""
    folder = os.environ.get("GINRL_TEST_DATA")
    if not folder or not (Path(folder) / "data").is_dir():
        pytest.skip("GINRL_TEST_DATA does not name the folder of third-party sample files")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def smollm_tokenizer():
    from toy_language import SMOLLM

    from ginrl.agent.language import PretrainedModel
    from ginrl.data import UserError

    try:
        return PretrainedModel(SMOLLM).tokenizer()
    except UserError as error:
        pytest.skip(f"{SMOLLM} cannot be downloaded: {error}")


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()


@pytest.fixture
def ginrl(monkeypatch, capsys):
    """Runs a command in this process. An exception that would reach the user as a traceback fails the test."""
    from ginrl.experiments.cli import main

    monkeypatch.setattr("ginrl.experiments.run.estimate", lambda *_: [])  # it takes seconds, and has its own tests

    def command(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["ginrl", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return SimpleNamespace(out=out, err=err)

    return command


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    """Twenty random episodes of the tiny config's environment."""
    from toy_runs import TINY

    from ginrl.experiments.commands.playback import collect
    from ginrl.experiments.loading.request import ConfigRequest

    out = tmp_path_factory.mktemp("data") / "episodes"
    collect(None, ConfigRequest([TINY]), "random", 20, out)
    return out


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    """A finished run of the tiny config with two phases. Copy it before changing it."""
    from toy_runs import PHASES, run

    folder = tmp_path_factory.mktemp("runs") / "toy"
    run(folder, *PHASES)
    return folder
