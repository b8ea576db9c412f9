"""Experience: its types, the datasets that hold it and the readers that load it. Never imports torch."""

from .batch import Batch, Timesteps, Window
from .dataset import Dataset, Sampling, Storage
from .errors import UserError
from .spaces import Spaces
from .trajectory import Trajectory

__all__ = ["Batch", "Dataset", "Sampling", "Spaces", "Storage", "Timesteps", "Trajectory", "UserError", "Window"]
