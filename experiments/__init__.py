"""Training and using runs. The names are imported on first use, so that the command line starts without torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .experiment import Experiment
    from .loading.acting import load_policy
    from .run import train
    from .run_settings import Run

__all__ = ["Experiment", "Run", "load_policy", "train"]

_HOMES = {"Experiment": "experiment", "Run": "run_settings", "load_policy": "loading.acting", "train": "run"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
