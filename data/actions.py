"""Converts between an environment's actions and the flat float vectors that networks read and write."""

import copy
import math
from typing import Literal

import numpy as np
from gymnasium import spaces

from .choices import choices
from .errors import UserError
from .text import TEXT, is_text

RANDOM_CHARACTERS = 16  # the length of a random text action, where the space allows it


class ActionCodec:
    """Encodes actions as vectors of `width` floats, and decodes them.

    Discrete and MultiDiscrete actions become one-hot vectors laid end to end, MultiBinary ones 0 or 1, and a Box is
    scaled to [-1, 1].

    Text has no vector: its width is 0, and a policy gives the strings themselves, (N,), to `decode`.
    """

    kind: Literal["discrete", "multi_discrete", "multi_binary", "continuous", "text"]

    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.shape: tuple[int, ...] = space.shape or ()
        self.dtype = np.dtype(space.dtype)
        entries = choices(space)
        self.sizes = [len(values) for values in entries]  # the number of choices of each categorical dimension
        if entries:
            self.kind = "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"
            self._start = np.array([values.start for values in entries], np.int64)
            self._columns = np.cumsum([0, *self.sizes[:-1]])  # where each one-hot vector begins
            self.width = sum(self.sizes)
        elif isinstance(space, spaces.MultiBinary):
            self.kind = "multi_binary"
            self.width = math.prod(self.shape)
        elif isinstance(space, spaces.Box):
            self._low = space.low.astype(np.float64).ravel()
            self._high = space.high.astype(np.float64).ravel()
            # Some environments write "no bound" as the largest float32.
            if max(np.abs(self._low).max(), np.abs(self._high).max()) > 1e30:
                raise UserError(
                    f"The action space {space} is unbounded. The policy acts in [-1, 1] and is rescaled to the "
                    "bounds, so give the Box a finite low and high."
                )
            self.kind = "continuous"
            self.width = self._low.size
            self._middle = (self._high + self._low) / 2
            self._radius = (self._high - self._low) / 2
            self._divisor = np.where(self._radius > 0, self._radius, 1)  # an entry may have low == high
        elif isinstance(space, spaces.Text):
            self.kind = "text"
            self.width = 0
            self.dtype = TEXT
        else:
            fix = "A gymnasium ActionWrapper can map one of them to yours."
            if isinstance(space, spaces.Dict | spaces.Tuple):
                fix = "Bind GymTask.wrappers = [@FlattenActions], or PettingZooTask.wrappers = [@PadAgents]."
            raise UserError(
                f"The action space {space} is not supported. Use Discrete, MultiDiscrete, MultiBinary, Box or Text. "
                + fix
            )

    def clipped_to(self, other: "ActionCodec") -> "ActionCodec":
        """A copy that keeps this Box's scale, and decodes only to actions inside the other Box too."""
        clipped = copy.copy(self)
        clipped._low, clipped._high = (np.clip(bound, other._low, other._high) for bound in (self._low, self._high))
        return clipped

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """(N, *shape) in the environment's units -> (N, width) float32. The actions must lie in the space."""
        if self.kind == "text":
            return np.zeros((len(actions), 0), np.float32)
        flat = actions.reshape(len(actions), math.prod(self.shape))
        if self.sizes:
            encoded = np.zeros((len(flat), self.width), np.float32)
            encoded[np.arange(len(flat))[:, None], flat - self._start + self._columns] = 1
            return encoded
        if self.kind == "continuous":
            flat = (flat - self._middle) / self._divisor
        return flat.astype(np.float32)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """(N, width) -> (N, *shape) in the environment's units and dtype, always inside the space."""
        if self.kind == "text":
            return encoded.copy() if is_text(encoded) else np.zeros(len(encoded), TEXT)
        if self.sizes:
            chosen = [encoded[:, at : at + n].argmax(1) for at, n in zip(self._columns, self.sizes, strict=True)]
            flat = np.array(chosen).T + self._start
        elif self.kind == "multi_binary":
            flat = encoded > 0.5
        else:
            flat = np.minimum(np.maximum(self._middle + encoded * self._radius, self._low), self._high)
            if self.dtype.kind != "f":
                flat = np.rint(flat)
        return flat.astype(self.dtype, order="C").reshape(len(encoded), *self.shape)

    def random(self, rng: np.random.Generator, count: int, illegal: np.ndarray | None = None) -> np.ndarray:
        """Uniform legal actions, encoded: (count, width). `illegal` is (count, width), True where forbidden."""
        if self.kind == "text":
            assert isinstance(self.space, spaces.Text)
            length = min(max(RANDOM_CHARACTERS, self.space.min_length), self.space.max_length)
            return np.array(["".join(row) for row in rng.choice(self.space.character_list, (count, length))], TEXT)
        draws = rng.random((count, self.width))
        if self.kind == "continuous":
            return (2 * draws - 1).astype(np.float32)
        if illegal is not None and self.sizes:
            # `decode` takes the largest draw, so this rules out forbidden choices, unless all of them are forbidden.
            draws = draws - illegal
        return self.encode(self.decode(draws))
