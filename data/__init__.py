"""Experience: its types, the datasets that hold it and the readers that load it. Never imports torch."""

from .batch import Batch, Timesteps, Window
from .dataset import Dataset, Storage
from .datasets.fixed import FixedDataset
from .datasets.hindsight import Hindsight
from .datasets.mixture import MixtureOfDatasets
from .datasets.offline import OfflineDataset
from .datasets.replay import ReplayBuffer
from .datasets.sampling import Sampling
from .errors import UserError
from .readers.observation_keys import ObservationKeys
from .spaces import Spaces
from .storage.kept_file import KeptFile
from .storage.writer import save_trajectory
from .text import FreeText
from .trajectory import Trajectory

__all__ = [
    "Batch",
    "Dataset",
    "FixedDataset",
    "FreeText",
    "Hindsight",
    "KeptFile",
    "MixtureOfDatasets",
    "ObservationKeys",
    "OfflineDataset",
    "ReplayBuffer",
    "Sampling",
    "Spaces",
    "Storage",
    "Timesteps",
    "Trajectory",
    "UserError",
    "Window",
    "save_trajectory",
]
