"""Reads, layers and checks gin files. docs/gin.md is the manual."""

from .files import shipped
from .loader import load
from .settings import Config

__all__ = ["Config", "load", "shipped"]
