"""One module per file format, and the choice among them."""

from .reading import BattleFilter, Reading
from .sources import fingerprint, read, read_trajectory_file, visible_files

__all__ = ["BattleFilter", "Reading", "fingerprint", "read", "read_trajectory_file", "visible_files"]
