"""Battles on the Pokémon Showdown simulator."""

from .task import ShowdownTask

__all__ = ["ShowdownTask"]
