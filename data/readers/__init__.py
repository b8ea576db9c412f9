"""One module per file format, and the choice among them."""

from .reading import Reading
from .sources import fingerprint, read, read_trajectory_file, visible_files

__all__ = ["Reading", "fingerprint", "read", "read_trajectory_file", "visible_files"]
