"""Robot manipulation: OGBench's cube, and Push-T. They need the extra `manipulation`."""

from .cube import CubeTask
from .pusht import PushTTask

__all__ = ["CubeTask", "PushTTask"]
