"""Battles on the Pokémon Showdown simulator."""

from .task import Showdown

__all__ = ["Showdown"]
