"""What a run records about how it was made: its settings, versions, data and code."""

import filecmp
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from ...data.markers import Marker
from ..config import Config
from ..config.markers import Markers, marked, markers_of
from ..runtime.distributed import DistributedRuntime
from ..runtime.files import to_json, write_atomically, writing
from .folder import RunFolder

PACKAGES = ("ginrl", "torch", "accelerate", "gymnasium", "numpy", "gin-config")
DEFAULT_PARENT = Path("runs")


def recorded_markers(record: dict[str, Any]) -> Markers:
    """The markers of a stored run's settings. Those of the user's own classes are known only from the record."""
    return record.get("markers", {}) | markers_of(record["settings"])


def fixed_settings(settings: dict[str, Any], markers: Markers) -> dict[str, str]:
    """The settings that a resumed run may not change. Values are text, so that stored and new ones compare alike."""
    free = marked(settings, markers, Marker.RESUMABLE)
    return {key: to_json(_normalised(settings[key]), None).strip() for key in sorted(settings) if key not in free}


def _normalised(value: Any) -> Any:
    """Turns whole floats into integers and tuples into lists, so that 1 and 1.0 are the same setting."""
    if isinstance(value, list | tuple):
        return [_normalised(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def default_folder(config: Config, name: str) -> Path:
    """A folder named after the settings, so that the same command resumes and other settings or data start anew."""
    markers = config.markers()
    settings = {key: value for key, value in config.flat().items() if key != "Run.seed"}
    identity = fixed_settings(settings, markers) | marked(settings, markers, Marker.PATH)
    if (init := config.value("Run.init")) is not None:  # that run may have been trained further
        identity["weights"] = RunFolder(init).find(config.value("Run.init_checkpoint"))[1].weights_digest
    digest = hashlib.sha256(to_json(identity | marked(settings, markers, Marker.DISTINGUISHING)).encode()).hexdigest()
    return DEFAULT_PARENT / f"{name}-{digest[:6]}-seed{config.value('Run.seed', 0)}"


def record_start(
    folder: RunFolder,
    config: Config,
    origin: dict[str, Any],
    inputs: dict[str, Any],
    task_code: str | None,
    code_folders: Sequence[Path],
    runtime: DistributedRuntime,
) -> None:
    """Writes config.gin, a copy of the user's modules, and last run.json, which makes the folder a run.

    `origin` is what only a new run records, such as its seed, its phases and the digest of its first weights.
    `inputs` replaces the digests of the data and, if the run has training left, of the 'code'.
    """
    settings = config.flat()
    markers = config.markers()
    start = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version(), **{name: metadata.version(name) for name in PACKAGES}},
        "git_commit": _git_commit(Path.cwd()),
        "device": str(runtime.device),
        "ranks": runtime.ranks,
    }
    if folder.begun:
        record = folder.record()
        record["resumes"].append(start | {"settings": marked(settings, markers, Marker.RESUMABLE)} | _so_far(folder))
    else:
        run_id = os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12]  # the agent of a wandb sweep chooses the id
        record = {"id": run_id, **origin, **start, "resumes": []}
        record["code_folders"] = [str(path) for path in code_folders if not path.is_relative_to(folder.path.resolve())]
        folder.metrics.unlink(missing_ok=True)
    if "code" in inputs:
        earlier = folder.code / f"before-resume-{len(record['resumes'])}" if record["resumes"] else None
        for source in dict.fromkeys([*config.user_files(), *_imported_from(code_folders)]):
            with writing(folder.code):
                _copy_code(source, folder.code / source.name, earlier and earlier / source.name)
        record["task_code"] = list(dict.fromkeys([*record.get("task_code", []), *filter(None, [task_code])]))
    write_atomically(folder.config, config.text())
    folder.write_record(record | {"settings": settings, "markers": markers} | inputs)


def _so_far(folder: RunFolder) -> dict[str, Any]:
    """What a resume replaces: the settings under which the run got this far, and the scores that it had."""
    record = folder.record()
    checkpoints = [path for phase in record["phases"] for path in folder.checkpoints(phase).paths()]
    return {
        "settings_before": marked(record["settings"], recorded_markers(record), Marker.RESUMABLE),
        "newest_checkpoint": checkpoints[-1].relative_to(folder.path).as_posix() if checkpoints else None,
        "heldout_before": {name: phase.get("heldout") for name, phase in folder.summary()["phases"].items()},
    }


def _git_commit(folder: Path) -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None


def _imported_from(folders: Sequence[Path]) -> Iterator[Path]:
    """The files and packages in these folders that are imported, also if only the user's own modules import them."""
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("__main__", "__mp_main__"):
            continue
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        source = file.parent if file.name == "__init__.py" else file
        if file.suffix == ".py" and source.stem == name and source.parent in folders:
            yield source


def _copy_code(source: Path, copy: Path, earlier: Path | None) -> None:
    """A file that the copy would replace is moved to `earlier` first."""
    if not source.exists() or source.resolve() == copy.resolve():
        return

    def copy_file(new: str | Path, old: str | Path) -> None:
        if earlier and os.path.exists(old) and not filecmp.cmp(new, old, shallow=False):
            kept = earlier / Path(old).relative_to(copy)
            kept.parent.mkdir(parents=True, exist_ok=True)
            os.replace(old, kept)
        shutil.copyfile(new, old)

    copy.parent.mkdir(exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, copy, ignore=_all_but_code, copy_function=copy_file, dirs_exist_ok=True)
    else:
        copy_file(source, copy)


def _all_but_code(folder: str, names: list[str]) -> list[str]:
    """The names that a package's copy leaves out. It may have datasets, or this very run, inside it."""
    return [name for name in names if not (name.endswith(".py") or any(Path(folder, name).glob("*.py")))]
