"""Small configurables. The `toys` fixture imports this file as `ginrl.toy_parts`, so that they count as ours."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

import gin
from annotated_types import MinLen

from ginrl.data.ranges import Fraction, Positive, PositiveInt

if TYPE_CHECKING:
    from decimal import Decimal

gin.constant("toy_parts.TOY_NAN", math.nan)
gin.constant("toy_parts.TOY_HOME", Path("home"))


class Playable(Protocol):
    def play(self) -> str: ...


@gin.configurable
@dataclass
class ToyTask:
    env_id: str = "Maze"
    size: PositiveInt = 3

    def play(self) -> str:
        return self.env_id


@dataclass
class Net:
    width: PositiveInt = 8

    def __call__(self, x):
        return x


@gin.configurable
@dataclass
class ToyNet(Net):
    depth: PositiveInt = 2


@gin.configurable
@dataclass
class ToyOtherNet(Net):
    pass


@gin.configurable
def toy_number(value: float = 0.5):
    return value


@gin.configurable(denylist=["secret"])
@dataclass
class ToyAgent:
    gamma: Fraction = 0.99
    tau: Positive = 0.003
    steps: PositiveInt = 10
    popart: bool = True
    clip: Positive = math.inf
    norm: Literal["layer", "batch"] = "layer"
    limit: PositiveInt | None = None
    window: tuple[int, int] = (-1, -1)
    gammas: Sequence[Fraction] = (0.9,)
    names: Annotated[list[str], MinLen(1)] = field(default_factory=lambda: ["main"])
    weights: dict[str, Positive] = field(default_factory=dict)
    folder: Path = Path("runs")
    net_type: type[Net] = ToyNet
    make_net: Callable[..., Net] = ToyNet
    squash: Callable[[float], float] = math.tanh
    task: Playable | None = None
    exact: Decimal | None = None
    sloppy: int = None
    anything: object = None
    secret: int = 0

    def __post_init__(self):
        self.net = self.net_type(width=4)


@gin.configurable
class ToyBase:
    def __init__(self, rate: Fraction = 0.1, ceiling: float = math.inf):
        self.rate, self.ceiling = rate, ceiling


@gin.configurable
class ToyChild(ToyBase):
    def __init__(self, extra: int = 1, **kwargs):
        super().__init__(**kwargs)
        self.extra = extra


@gin.configurable
class ToyHeir(ToyBase):
    pass


@gin.configurable
class ToyOpen:
    def __init__(self, **options):
        self.options = options
