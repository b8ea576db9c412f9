"""Driving on MetaDrive (Li et al., arXiv 2109.12674), with its physics alone."""

from .task import MetaDriveTask, Screen

__all__ = ["MetaDriveTask", "Screen"]
