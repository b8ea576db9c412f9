"""The learners: the off-policy sequence agent and its parts, PPO, and the language agent."""

from . import language
from .distributions import Distribution, TanhNormal
from .learner import Decision, Learner, Loss, Optim, Policy, Setup
from .offpolicy.actor import Actor, BaseActor
from .offpolicy.agent import Agent, MultiTaskAgent
from .offpolicy.cloning_weight import CloningSchedule
from .offpolicy.critics import BaseCritics, NCritics, NCriticsTwoHot
from .offpolicy.exploration import BilevelEpsilonGreedy, EpsilonGreedy
from .offpolicy.filters import binary_filter, exp_filter, leaky_relu_filter
from .offpolicy.heads import Heads
from .offpolicy.objectives.amago import AmagoObjective
from .offpolicy.objectives.base import Objective
from .offpolicy.objectives.boltzmann import BoltzmannObjective
from .offpolicy.objectives.iql import IQLObjective
from .offpolicy.objectives.td3_bc import TD3BCObjective
from .offpolicy.scoring import ScoringActor, ScoringCritics
from .offpolicy.targets import Multigammas
from .popart import PopArtLayer
from .ppo import PPO

__all__ = [
    "Actor",
    "Agent",
    "AmagoObjective",
    "BaseActor",
    "BaseCritics",
    "BilevelEpsilonGreedy",
    "BoltzmannObjective",
    "CloningSchedule",
    "Decision",
    "Distribution",
    "EpsilonGreedy",
    "Heads",
    "IQLObjective",
    "Learner",
    "Loss",
    "MultiTaskAgent",
    "Multigammas",
    "NCritics",
    "NCriticsTwoHot",
    "Objective",
    "Optim",
    "PPO",
    "Policy",
    "PopArtLayer",
    "ScoringActor",
    "ScoringCritics",
    "Setup",
    "TD3BCObjective",
    "TanhNormal",
    "binary_filter",
    "exp_filter",
    "language",
    "leaky_relu_filter",
]
