"""Timestep encoders, trajectory encoders and attention."""

from .attention import FlashAttention, VanillaAttention
from .cnn import CNNTstepEncoder
from .matchups import MatchupTstepEncoder
from .metamon import MetamonTstepEncoder
from .moments import InputNorm
from .slots import SlotTstepEncoder
from .traj import FFTrajEncoder, GRUTrajEncoder, IdentityTrajEncoder, TrajEncoder
from .transformer import TformerTrajEncoder
from .tstep import FFTstepEncoder, MLPTstepEncoder, TstepEncoder

__all__ = [
    "CNNTstepEncoder",
    "FFTrajEncoder",
    "FFTstepEncoder",
    "FlashAttention",
    "GRUTrajEncoder",
    "IdentityTrajEncoder",
    "InputNorm",
    "MLPTstepEncoder",
    "MatchupTstepEncoder",
    "MetamonTstepEncoder",
    "SlotTstepEncoder",
    "TformerTrajEncoder",
    "TrajEncoder",
    "TstepEncoder",
    "VanillaAttention",
]
