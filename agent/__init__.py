"""The learners: the off-policy sequence agent and its parts, PPO, and the language agent."""

from . import language
from .distributions import Distribution, TanhNormal
from .learner import Decision, Learner, Loss, Optim, Policy, Setup
from .offpolicy.agent import Agent
from .offpolicy.exploration import BilevelEpsilonGreedy, EpsilonGreedy
from .offpolicy.heads.actors import Actor, BaseActor
from .offpolicy.heads.choosing import Choice, Chooser
from .offpolicy.heads.critics import BaseCritics, NCritics, NCriticsTwoHot
from .offpolicy.heads.flow import FlowActor
from .offpolicy.heads.heads import Heads
from .offpolicy.heads.per_action import ScoringActor, ScoringCritics
from .offpolicy.heads.targets import Multigammas
from .offpolicy.objectives.amago import AmagoObjective
from .offpolicy.objectives.base import Objective
from .offpolicy.objectives.boltzmann import BoltzmannObjective
from .offpolicy.objectives.cloning_weight import CloningSchedule
from .offpolicy.objectives.filters import binary_filter, exp_filter, leaky_relu_filter
from .offpolicy.objectives.iql import IQLObjective
from .offpolicy.objectives.selection import SelectionObjective
from .offpolicy.objectives.td3_bc import TD3BCObjective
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
    "Choice",
    "Chooser",
    "CloningSchedule",
    "Decision",
    "Distribution",
    "EpsilonGreedy",
    "FlowActor",
    "Heads",
    "IQLObjective",
    "Learner",
    "Loss",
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
    "SelectionObjective",
    "Setup",
    "TD3BCObjective",
    "TanhNormal",
    "binary_filter",
    "exp_filter",
    "language",
    "leaky_relu_filter",
]
