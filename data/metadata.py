"""The JSON header of our trajectory files. Imported on first use, since pydantic is slow to load."""

from typing import Any

from pydantic import BaseModel

VERSION = 1


class Metadata(BaseModel):
    version: int = VERSION
    spaces: dict[str, Any] | None  # None if the source did not state them
    terminated: bool
    truncated: bool
    has_first_rl2: bool
    scenario: int | None
    episode: int | None
    agent: str | None
    # What a converted source needs to meet an environment as the original would; see Record.
    encoded: bool = False
    action_range: tuple[float | list[float], float | list[float]] | None = None
    clip_actions: bool = False
    vocabulary: str | None = None
