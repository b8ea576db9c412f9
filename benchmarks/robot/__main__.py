import click

from .corrections import corrections
from .kills import kills
from .waits import waits

click.Group("robot", [waits, kills, corrections])()
