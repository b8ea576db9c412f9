"""Battles on the Pokémon Showdown simulator."""
