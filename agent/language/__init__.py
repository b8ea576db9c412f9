"""Language models that act in text, trained by cloning or GiGPO. transformers and peft are imported when one is built.

A turn is one step of an episode, and a `Row` holds its prompt and response as tokens. Shapes in this folder: R rows;
K response tokens of all rows together; D different contexts that those follow; V the vocabulary; L feed-forward
layers; F channels in each of those.
"""

from .adapters import PretrainedLoRA
from .agent import LanguageAgent
from .gigpo import GiGPO
from .models import PretrainedModel, RandomModel
from .network import LoRA
from .noise import ChannelNoise
from .prompts import Prompt

__all__ = [
    "ChannelNoise",
    "GiGPO",
    "LanguageAgent",
    "LoRA",
    "PretrainedLoRA",
    "PretrainedModel",
    "Prompt",
    "RandomModel",
]
