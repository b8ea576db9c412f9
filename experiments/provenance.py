"""What a run records about itself, and what must still hold for it to be resumed."""

import hashlib
import platform
import shutil
import subprocess
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from ..data import UserError
from .config import Config
from .engine import Engine
from .files import to_json, write_atomically
from .folder import RunFolder
from .settings import RESUMABLE

PACKAGES = ("ginrl", "torch", "accelerate", "gymnasium", "numpy", "gin-config")


def _fixed(settings: dict[str, Any]) -> dict[str, str]:
    """As text, so that stored and fresh values compare alike."""
    kept = {key: value for key, value in settings.items() if key.rpartition("/")[2] not in RESUMABLE}
    return {key: to_json(_as_floats(value), None).strip() for key, value in sorted(kept.items())}


def _as_floats(value: Any) -> Any:
    """So that 1 and 1.0 are one setting."""
    if isinstance(value, list | tuple):
        return [_as_floats(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def default_folder(config: Config, name: str) -> Path:
    """The same command finds the same folder and resumes; other settings or data get another."""
    settings = config.flat()
    paths = {key: value for key, value in settings.items() if key.endswith("OfflineDataset.path")}
    identity = _fixed({key: value for key, value in settings.items() if key != "Run.seed"}) | paths
    digest = hashlib.sha256(to_json(identity).encode()).hexdigest()[:6]
    return Path("runs", f"{name}-{digest}-seed{config.value('Run.seed', 0)}")


def check_resumable(folder: RunFolder, config: Config, bound: Sequence[str], fingerprints: dict[str, str]) -> None:
    """`bound` is what the user set: a default that the stored run's version did not have yet is no difference."""
    record = folder.record()
    old, new = _fixed(record["settings"]), _fixed(config.flat())
    differences = [
        f"{key}: {old.get(key, 'not set')} there, {new.get(key, 'not set')} now"
        for key in sorted(old.keys() | (new.keys() & set(bound)))
        if old.get(key) != new.get(key)
    ]
    if sorted(record["data"].values()) != sorted(fingerprints.values()):
        differences.append(f"the data: {list(record['data'])} there; {list(fingerprints)}, with other content, now")
    if differences:
        raise UserError(
            f"{folder.path} holds a run with other settings:\n  " + "\n  ".join(differences) + "\n"
            "Give another --dir. To start from that run's weights, add --init."
        )


def _git_commit(folder: Path) -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None


def record_start(
    folder: RunFolder,
    config: Config,
    phases: Sequence[str],
    seed: int,
    fingerprints: dict[str, str],
    code_folders: Sequence[Path],
    engine: Engine,
) -> None:
    """Writes config.gin, a copy of the user's modules, and last run.json, which makes the folder a run."""
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in PACKAGES}},
        "git_commit": _git_commit(Path.cwd()),
        "device": str(engine.device),
        "ranks": engine.ranks,
    }
    if folder.exists:
        record = folder.record()
        changed = {key: value for key, value in config.flat().items() if key.rpartition("/")[2] in RESUMABLE}
        record["resumes"].append(start | {"settings": changed})
    else:
        record = {"id": uuid.uuid4().hex[:12], "seed": seed, "phases": list(phases), **start, "resumes": []}
        record["code_folders"] = [str(path) for path in code_folders]
        for source in config.user_files():
            folder.code.mkdir(exist_ok=True)
            if source.is_dir():
                only_code = lambda at, names: [n for n in names if not _is_code(Path(at, n))]  # noqa: E731
                shutil.copytree(source, folder.code / source.name, ignore=only_code, dirs_exist_ok=True)
            else:
                shutil.copyfile(source, folder.code / source.name)
    write_atomically(folder.config, config.text())
    folder.write_record(record | {"settings": config.flat(), "data": fingerprints})


def _is_code(path: Path) -> bool:
    """A package may have datasets, or this very run, inside it."""
    return path.suffix == ".py" or (path.is_dir() and any(path.glob("*.py")))
