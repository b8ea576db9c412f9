"""What learns."""

from . import language
from .actor import Actor
from .agent import Agent, MultiTaskAgent
from .critics import NCritics, NCriticsTwoHot
from .exploration import BilevelEpsilonGreedy, EpsilonGreedy
from .filters import binary_filter, exp_filter
from .learner import Decision, Learner, Loss, Policy
from .popart import PopArtLayer
from .ppo import PPO
from .targets import Multigammas

__all__ = [
    "Actor",
    "Agent",
    "BilevelEpsilonGreedy",
    "Decision",
    "EpsilonGreedy",
    "Learner",
    "Loss",
    "MultiTaskAgent",
    "Multigammas",
    "NCritics",
    "NCriticsTwoHot",
    "PPO",
    "Policy",
    "PopArtLayer",
    "binary_filter",
    "exp_filter",
    "language",
]
