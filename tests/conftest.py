import os
from pathlib import Path

import gin
import pytest

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", SDL_VIDEODRIVER="dummy", OMP_NUM_THREADS="1")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's files: `data/` and `reference/`."""
    folder = os.environ.get("GINRL_TEST_DATA")
    if not folder or not (Path(folder) / "data").is_dir():
        pytest.skip("GINRL_TEST_DATA does not name the folder of third-party sample files")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()
