"""The JSON header of ginrl's trajectory files. Imported on first use, since pydantic is slow to load."""

from typing import Any

from pydantic import BaseModel

VERSION = 1


class Metadata(BaseModel):
    """What a file says besides its arrays. Most fields are those of Trajectory."""

    version: int = VERSION
    spaces: dict[str, Any] | None  # None if the source did not state them
    terminated: bool
    truncated: bool
    has_first_rl2: bool
    scenario: int | None
    episode: int | None
    agent: str | None
    task: str | None = None
    # Kept from a converted source, so that the file fits an environment as the original would. See Record.
    encoded: bool = False
    action_range: tuple[float | list[float], float | list[float]] | None = None
    clip_actions: bool = False
    vocabulary: str | None = None
