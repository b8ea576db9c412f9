"""A task's observation and action spaces, and the flat observation dicts that stand for them inside ginrl."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from .actions import ActionCodec
from .errors import UserError
from .masks import ILLEGAL, LEGAL, fits_choices, forbidden, join_parts, mask_parts
from .readers.casting import Misfit, as_numbers, cast_exactly
from .text import TEXT, FreeText, as_text

BARE = "observation"  # the key of an observation that is not a Dict or Tuple
LARGEST_BOX = 2**26  # entries; a description may come from a file, and building a Box allocates its bounds

Path = tuple[str | int, ...]  # the keys and indices that lead to one part of a nested observation


class Spaces:
    """Flattens nested observations to one array per key.

    A bare space has the key 'observation'; the parts of a Dict or Tuple have their path, joined by dots ('arm.0').
    Floats become float32. 'action_mask' (True: legal) becomes its negation, 'illegal_actions'. The keys of a mask
    that is nested or in parts, `mask_parts`, stay as they are, and 'illegal_actions' is made from them.
    A task is either all arrays or all `text`.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.actions = ActionCodec(action_space)
        self.leaves: dict[str, spaces.Space] = {}  # key -> the space of that part
        self._paths: dict[str, Path] = {}
        for path, leaf in sorted(_leaves(observation_space), key=lambda item: _key(item[0])):
            key = _key(path)
            if key in self.leaves:
                raise UserError(f"Two parts of the observation space {observation_space} are both '{key}'. Rename one.")
            self.leaves[key] = leaf
            self._paths[key] = path
        self.mask_parts = mask_parts(self.leaves)
        self._check_mask()
        self.text = self.actions.kind == "text"
        if any(isinstance(leaf, spaces.Text) != self.text for leaf in self.leaves.values()):
            raise UserError(
                f"Text mixed with numbers is not supported ({self}). With a gymnasium wrapper, make the actions and "
                "every part of the observations Text, or none of them. ObservationKeys.drop leaves a part out."
            )
        if self.mask_parts:
            self.leaves[ILLEGAL] = spaces.MultiBinary(self.actions.width)
        self.dtypes = {key: _stored_dtype(key, leaf) for key, leaf in self.leaves.items()}
        self.shapes = {key: tuple(leaf.shape or ()) for key, leaf in self.leaves.items()}

    def _check_mask(self) -> None:
        parts = [self.leaves[key] for key in self.mask_parts or [ILLEGAL] if key in self.leaves]
        if parts and not fits_choices([part.shape or () for part in parts], self.actions.sizes):
            raise UserError(
                f"The action mask {', '.join(map(str, parts))} does not fit the action space {self.action_space}. A "
                "mask needs Discrete or MultiDiscrete actions, and one flat entry per choice: in one array, or in a "
                "Tuple with an array for each entry of the action."
            )

    @property
    def inputs(self) -> dict[str, spaces.Space]:
        """What an encoder sees: every key but the action mask, in sorted order."""
        if self.text:
            raise UserError("This task is text, which no encoder reads. Bind Experiment.agent_type = @LanguageAgent.")
        return {key: leaf for key, leaf in self.leaves.items() if key != ILLEGAL}

    @property
    def rl2_width(self) -> int:
        """The width of [previous reward, previous action]."""
        return 1 + self.actions.width

    def flatten(self, observation: Any, batch: tuple[int, ...] = ()) -> dict[str, np.ndarray]:
        """Copies an observation, as the environment gave it, into one array per key. No value is rounded to fit."""
        try:
            flat = {key: self._read(observation, key, batch) for key in self._paths}
            if self.mask_parts:
                flat[ILLEGAL] = join_parts(self.mask_parts, flat)
        except Misfit as cause:
            raise UserError(
                f"The observation does not fit its space: {cause}. Correct the environment's values, or its "
                f"observation_space, which is {self.observation_space}."
            ) from None
        return flat

    def _read(self, observation: Any, key: str, batch: tuple[int, ...]) -> np.ndarray:
        """One part of an observation, checked and in its stored dtype."""
        path = self._paths[key]
        try:
            value = observation
            for part in path:
                value = value[part]
            array = as_text(value) if self.text else as_numbers(f"'{key}'", value)
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"The observation does not fit {self.observation_space}: {error!r}") from error
        if array.shape != batch + self.shapes[key]:
            raise UserError(f"The observation's '{key}' has shape {array.shape}, not that of {self.leaves[key]}.")
        if self.text:
            return array
        if key == ILLEGAL:
            return forbidden(str(path[0]), array)
        cast = cast_exactly(f"'{key}'", array, self.dtypes[key], self.leaves[key])
        return cast.copy() if cast is array else cast

    def to_json(self) -> dict[str, Any]:
        return {"observation": _describe(self.observation_space), "action": _describe(self.action_space)}

    @classmethod
    def from_json(cls, description: dict[str, Any]) -> "Spaces":
        return cls(_build(description["observation"]), _build(description["action"]))

    def __str__(self) -> str:
        return f"observations {self.observation_space}, actions {self.action_space}"


def _key(path: Path) -> str:
    return ILLEGAL if path == (LEGAL,) else ".".join(map(str, path)) or BARE


def parts_of(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    """The spaces inside Dicts and Tuples, each with the keys and indices that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for name, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from parts_of(part, (*path, name))
    else:
        yield path, space


def _leaves(space: spaces.Space) -> Iterator[tuple[Path, spaces.Space]]:
    for path, part in parts_of(space):
        if not isinstance(part, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary | spaces.Text):
            raise UserError(
                f"The observation '{_key(path)}' is {part}, which is not supported. Use Box, Discrete, MultiDiscrete, "
                "MultiBinary or Text, alone or inside Dict and Tuple, or leave it out with ObservationKeys.drop."
                + (" For MiniGrid, bind GymTask.wrappers = [@MiniGridView]." if _key(path) == "mission" else "")
            )
        yield path, part


def _stored_dtype(key: str, leaf: spaces.Space) -> np.dtype:
    if isinstance(leaf, spaces.Text):
        return TEXT
    dtype = np.dtype(bool if key == ILLEGAL else leaf.dtype)
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


def _describe(space: spaces.Space) -> dict[str, Any]:
    """A space as JSON. `_build` reverses it."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {name: _describe(part) for name, part in space.spaces.items()}}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [_describe(part) for part in space.spaces]}
    if isinstance(space, FreeText):
        return {"type": "FreeText"}
    if isinstance(space, spaces.Text):
        return {"type": "Text", "lengths": [space.min_length, space.max_length], "charset": space.characters}
    dtype_field = {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **dtype_field}
    if isinstance(space, spaces.MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist(), **dtype_field}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    assert isinstance(space, spaces.Box)
    bounds = {"low": _describe_bound(space.low), "high": _describe_bound(space.high)}
    return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}


def _describe_bound(bound: np.ndarray) -> list[str]:
    """A Box's bound as text, since JSON has no infinity. One that is the same in every entry is written once."""
    uniform = (bound == bound.flat[:1]).all()
    return [str(value) for value in (bound.flat[:1] if uniform else bound.flat)]


def _build_bound(texts: list[str], dtype: str, shape: list[int]) -> np.ndarray:
    values = [text == "True" if dtype == "bool" else str(text) for text in texts]
    return np.resize(np.array(values).astype(dtype), shape)


def _build(description: dict[str, Any]) -> spaces.Space:
    match description:
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict({name: _build(part) for name, part in parts.items()})
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([_build(part) for part in parts])
        case {"type": "FreeText"}:
            return FreeText()
        case {"type": "Text", "lengths": [shortest, longest], "charset": charset}:
            return spaces.Text(longest, min_length=shortest, charset=charset)
        case {"type": "Discrete", "n": n, "start": start, **dtype_field}:
            return spaces.Discrete(n, start=start, **dtype_field)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start, **dtype_field}:
            return spaces.MultiDiscrete(nvec, start=start, **dtype_field)
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            if math.prod(map(int, shape)) > LARGEST_BOX:
                raise ValueError(f"a Box of shape {shape} is too large")
            low = _build_bound(low, dtype, shape)
            high = _build_bound(high, dtype, shape)
            return spaces.Box(low, high, dtype=low.dtype.type)
    raise UserError(f"Not the description of a space: {str(description)[:200]}")
