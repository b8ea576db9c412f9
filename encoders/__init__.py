"""Timestep encoders, trajectory encoders and attention."""

from .attention import FlashAttention, VanillaAttention
from .cnn import CNNTstepEncoder
from .moments import InputNorm
from .traj import FFTrajEncoder, GRUTrajEncoder, TrajEncoder
from .transformer import TformerTrajEncoder
from .tstep import FFTstepEncoder, TstepEncoder

__all__ = [
    "CNNTstepEncoder",
    "FFTrajEncoder",
    "FFTstepEncoder",
    "FlashAttention",
    "GRUTrajEncoder",
    "InputNorm",
    "TformerTrajEncoder",
    "TrajEncoder",
    "TstepEncoder",
    "VanillaAttention",
]
