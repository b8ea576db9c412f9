"""Proximal policy optimisation."""

from .learner import PPO

__all__ = ["PPO"]
