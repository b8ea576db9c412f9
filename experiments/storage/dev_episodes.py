"""What a phase keeps of its selected checkpoint's dev episodes: a list of them, and films of the best and the worst."""

import shutil
from collections.abc import Sequence
from typing import Any

from ...envs import Episode
from ..runtime.files import read_json, to_json, write_atomically, writing
from .folder import RunFolder

FORMAT = 1
ENDINGS = ("terminated", "time limit", "stopped")  # the last by Experiment.max_eval_steps


class DevEpisodes:
    def __init__(self, folder: RunFolder, phase: str) -> None:
        self._path = folder.path / phase / "dev_episodes.json"
        self.films = {which: folder.path / phase / "films" / f"{which}.gif" for which in ("best", "worst")}

    def write(self, episodes: Sequence[Episode], highest_reward: float) -> None:
        """Lists the episodes of a newly selected checkpoint, and drops the films of the one before."""
        rows = [
            {
                "seed": episode.scenario.seed,
                "task": episode.scenario.task,
                "return": episode.total_reward,
                "length": episode.length,
                "ending": ENDINGS[2 if episode.capped else 0 if episode.terminated else 1],
            }
            for episode in episodes
        ]
        with writing(self._path):
            self._path.parent.mkdir(exist_ok=True)
        shutil.rmtree(self.films["best"].parent, ignore_errors=True)
        write_atomically(self._path, to_json({"format": FORMAT, "highest_reward": highest_reward, "episodes": rows}))

    def read(self) -> dict[str, Any]:
        """A phase with no environment has no episodes."""
        return read_json(self._path, FORMAT) if self._path.exists() else {"highest_reward": None, "episodes": []}

    def extremes(self) -> dict[str, dict[str, Any]]:
        """The episodes of `films`, by their returns."""
        ranked = sorted(self.read()["episodes"], key=lambda row: row["return"])
        return {"best": ranked[-1], "worst": ranked[0]} if ranked else {}
