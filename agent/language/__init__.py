"""Language models that act in text, trained by GiGPO. transformers and peft are imported when one is built."""

from .agent import LanguageAgent
from .gigpo import GiGPO
from .models import PretrainedModel, RandomModel
from .network import LoRA
from .noise import ChannelNoise
from .prompts import Prompt

__all__ = ["ChannelNoise", "GiGPO", "LanguageAgent", "LoRA", "PretrainedModel", "Prompt", "RandomModel"]
