"""What a run's folder holds, read without ginrl's own code."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from .cases import BUFFER


def require(holds: object, what: str) -> None:
    if not holds:
        raise click.ClickException(what)


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def lines(run: Path) -> list[str]:
    path = run / "metrics.jsonl"
    return path.read_text().split("\n")[:-1] if path.exists() else []


def records(run: Path, phase: str) -> list[dict[str, Any]]:
    """Without their timings."""
    found = (record for record in map(json.loads, lines(run)) if record["phase"] == phase)
    return [{name: value for name, value in record.items() if not name.startswith("seconds/")} for record in found]


@dataclass
class Committed:
    """All that a run's newest checkpoint stands for."""

    position: tuple[int, int] = (-1, 0)  # phase and epoch
    lines: list[str] = field(default_factory=list)
    episodes: dict[str, str] = field(default_factory=dict)  # digests, by the file's name

    @classmethod
    def read(cls, run: Path) -> "Committed":
        """Fails unless the checkpoint, its metrics and its episodes are all there."""
        phases = json.loads((run / "run.json").read_text())["phases"] if (run / "run.json").exists() else []
        found = [(n, path) for n, phase in enumerate(phases) for path in run.glob(f"{phase}/checkpoints/epoch-*")]
        if not found:
            return cls()
        number, path = max(found)
        state = json.loads((path / "state.json").read_text())
        whole = all(digest(path / f"{name}.safetensors") == value for name, value in state["sha256"].items())
        require(whole, f"{path} is damaged.")
        count = sum(json.loads(line)["phase"] in phases[:number] for line in lines(run)) + state["progress"]["records"]
        require(len(lines(run)) >= count, f"{run} has fewer metrics than {path} counts.")
        names = [f"buffer-{serial:010d}.npz" for serial in range(state["dataset"]["buffer_serial"])]
        files = {file.name: file for file in run.glob("buffer/*/*.npz")}
        passing = [name for name in names if not (run / "buffer/protected" / name).exists()]
        needed = set(names) - set(passing[:-BUFFER])
        require(needed <= files.keys(), f"{run} has lost the episodes {sorted(needed - files.keys())}.")
        return cls((number, state["progress"]["epoch"]), lines(run)[:count], {n: digest(files[n]) for n in needed})

    def require_kept_in(self, later: "Committed") -> None:
        require(later.position >= self.position, f"The run went back from {self.position} to {later.position}.")
        require(later.lines[: len(self.lines)] == self.lines, "Checkpointed metrics have changed.")
        same = all(later.episodes.get(name, value) == value for name, value in self.episodes.items())
        require(same, "A checkpointed episode has changed.")


def require_finished(run: Path, unbroken: Path, exact: tuple[str, ...]) -> None:
    """Every epoch is logged once, and the exact phases equal the unbroken run's."""
    ours, theirs = (json.loads((each / "summary.json").read_text())["phases"] for each in (run, unbroken))
    require(ours.keys() == theirs.keys() and not list(run.glob("*/checkpoints/damaged-*")), f"{run} is not whole.")
    for phase, result in theirs.items():
        for name in ("data/buffer_steps", "dev/", "heldout/"):
            got, wanted = (
                [record["epoch"] for record in records(each, phase) if any(key.startswith(name) for key in record)]
                for each in (run, unbroken)
            )
            require(got == wanted, f"{run} logged {name} of {phase} at the epochs {got}, not {wanted}.")
        if phase in exact:
            last = f"{phase}/checkpoints/epoch-{result['epochs']:06d}"
            files = [f"{last}/{name}.safetensors" for name in ("weights", "optimizer")]
            require(all(digest(run / f) == digest(unbroken / f) for f in files), f"{run / last} has other tensors.")
            require(records(run, phase) == records(unbroken, phase), f"{run} has other metrics in {phase}.")
            require(ours[phase] == result, f"{run} has another summary of {phase}.")
