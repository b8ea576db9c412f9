import importlib.util
import sys
from pathlib import Path

import pytest

from ginrl.data.errors import UserError
from ginrl.experiments.config import load


@pytest.fixture(scope="session", autouse=True)
def toys():
    spec = importlib.util.spec_from_file_location("ginrl.toy_parts", Path(__file__).with_name("toy_parts.py"))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """A working directory apart from the files that a test writes, and a sys.path that is put back."""
    folder = tmp_path / "elsewhere"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


@pytest.fixture
def write(tmp_path):
    def write(text, name="a.gin"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def refusal():
    def refusal(*args, **kwargs):
        with pytest.raises(UserError) as caught:
            load(*args, **kwargs)
        return str(caught.value)

    return refusal
