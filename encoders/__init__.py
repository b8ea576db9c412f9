"""Timestep encoders, trajectory encoders and attention."""

from .attention import FlashAttention, VanillaAttention
from .cnn import CNNTstepEncoder
from .metamon import (
    MetamonTstepEncoder,
    MultiModalEmbedding,
    TimestepTransformer,
    TokenEmbedding,
    TransformerTurnEmbedding,
)
from .moments import InputNorm
from .slots import SlotTstepEncoder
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
    "MetamonTstepEncoder",
    "MultiModalEmbedding",
    "SlotTstepEncoder",
    "TformerTrajEncoder",
    "TimestepTransformer",
    "TokenEmbedding",
    "TrajEncoder",
    "TransformerTurnEmbedding",
    "TstepEncoder",
    "VanillaAttention",
]
