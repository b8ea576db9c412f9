"""The Tracker seam: sinks for metrics. A record is flat, and has `phase`, `epoch`, `env_steps` and `updates`."""

import json
import logging
import os
from pathlib import Path
from typing import Any, Protocol

from ..data.errors import import_extra
from .files import to_json, write_atomically

Record = dict[str, Any]
AXES = ("phase", "epoch", "env_steps", "updates")


class Tracker(Protocol):
    def log(self, record: Record) -> None: ...

    def close(self) -> None: ...


class JsonLines:
    def __init__(self, path: Path) -> None:
        self.path = path

    def log(self, record: Record) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(to_json(record, indent=None))

    def rewind(self, phase: str, lines: int) -> None:
        """Keeps only the first lines of a phase: a resumed run is about to write the rest again."""
        kept, opening = [], f'{{"phase": {json.dumps(phase)},'
        text = self.path.read_text(encoding="utf-8", errors="replace") if self.path.exists() else ""
        for line in text.splitlines(keepends=True):
            ours = line.startswith(opening)
            lines -= ours
            if line.endswith("\n") and (not ours or lines >= 0):  # a crash may have cut the last line short
                kept.append(line)
        write_atomically(self.path, "".join(kept))

    def close(self) -> None:
        pass


class Wandb:
    """One wandb run for all phases and resumes. Without a login or a network it logs offline."""

    def __init__(
        self, folder: Path, run_id: str, settings: dict[str, Any], project: str, entity: str | None, group: str | None
    ) -> None:
        import wandb

        offline = os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled")
        obstacle = None
        try:
            # `login` says False while the calling program has a wandb run of its own.
            if not offline and wandb.run is None and not wandb.login(prompt=False):
                obstacle = "you are not logged in"
        except (wandb.Error, OSError) as error:
            obstacle = str(error)
        if obstacle:
            advice = "wandb logs offline: %s. To upload later, run: wandb login && wandb sync %s"
            logging.getLogger("ginrl").warning(advice, obstacle, folder / "wandb" / "offline-run-*")
        self._run = wandb.init(
            entity,
            project,
            dir=folder,
            id=run_id,
            name=folder.name,
            group=group,
            config=settings,
            allow_val_change=True,
            mode="offline" if obstacle else None,
            resume=None if offline or obstacle else "allow",
            reinit="create_new",
        )
        # Offline phases take no environment steps, so updates are the axis that every chart can share.
        self._run.define_metric("*", step_metric="updates")

    def log(self, record: Record) -> None:
        self._run.log(record)

    def close(self) -> None:
        self._run.finish()


class TensorBoard:
    def __init__(self, folder: Path) -> None:
        import_extra("tensorboard", "tensorboard")
        from torch.utils.tensorboard.writer import SummaryWriter

        self._writer = SummaryWriter(str(folder / "tensorboard"))

    def log(self, record: Record) -> None:
        for name, value in record.items():
            if name not in ("phase", "updates"):
                self._writer.add_scalar(name, value, record["updates"])

    def close(self) -> None:
        self._writer.close()
