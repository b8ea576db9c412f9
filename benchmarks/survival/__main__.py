import click

from .endurance import endurance
from .soak import soak

click.Group("survival", [soak, endurance])()
