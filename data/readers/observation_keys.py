"""Chooses which parts of a Dict observation a run uses, in its data and in its environment alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import gin
from gymnasium.spaces import Dict, Space, Tuple

from ..errors import UserError
from ..masks import ILLEGAL, LEGAL, mask_name
from ..spaces import BARE, Spaces, parts_of


@gin.configurable
@dataclass
class ObservationKeys:
    """A name is a key such as 'arm.angle', a whole group such as 'arm', or a pattern such as '*_image'."""

    keep: Sequence[str] | None = None
    """The keys to use, each of which must exist. None keeps all. An action mask is always kept."""
    drop: Sequence[str] = ()
    """The keys to leave out. They need not exist, since the data may have keys that the environment lacks."""

    @property
    def keeps_all(self) -> bool:
        return self.keep is None and not self.drop

    def choose(self, where: object, keys: Collection[str]) -> list[str]:
        """Those of `keys` that are used. `where` names their source in an error."""
        if self.keeps_all:
            return list(keys)
        if absent := [name for name in self.keep or () if not any(_covers([name], key) for key in keys)]:
            raise UserError(f"ObservationKeys.keep names {absent}, but the keys of {where} are {list(keys)}.")
        chosen = [key for key in keys if (self.keep is None or _covers(self.keep, key)) and not _covers(self.drop, key)]
        if not chosen:
            raise UserError(f"ObservationKeys.keep and .drop leave none of the keys of {where}: {list(keys)}.")
        return [key for key in keys if key in chosen or self._is_kept_mask(key, keys)]

    def _is_kept_mask(self, key: str, keys: Collection[str]) -> bool:
        """A mask at the top is always kept. A nested one may be someone else's, so `drop` can leave it out."""
        if mask_name(key) in (LEGAL, ILLEGAL, None):
            return mask_name(key) is not None
        return not (_covers(self.drop, key) or LEGAL in keys or ILLEGAL in keys)

    def spaces(self, where: object, observation_space: Space, action_space: Space) -> Spaces:
        """The spaces with only the chosen keys. Their `flatten` picks those keys out of a whole observation."""
        if not self.keeps_all:
            observation_space = only_keys(observation_space, self.choose(where, keys_of(observation_space)))
        return Spaces(observation_space, action_space)


def keys_of(space: Space) -> dict[str, Space]:
    """Each part of an observation space by its key, whether ginrl supports that part or not."""
    return {".".join(map(str, path)) or BARE: part for path, part in parts_of(space)}


def only_keys(space: Space, keys: Collection[str], prefix: str = "") -> Space:
    """The space without the parts whose keys are not listed."""
    listed = [f"{prefix}{key}" in keys for key in keys_of(space)]
    if all(listed) or not isinstance(space, Dict | Tuple):
        return space
    if isinstance(space, Tuple):
        raise UserError(f"ObservationKeys cannot leave out a part of {space}. Keep or drop a Tuple as a whole.")
    used = {name: part for name, part in space.spaces.items() if any(_within(key, prefix + name) for key in keys)}
    return Dict([(name, only_keys(part, keys, f"{prefix}{name}.")) for name, part in used.items()])


def _within(key: str, group: str) -> bool:
    return key == group or key.startswith(f"{group}.")


def _covers(names: Sequence[str], key: str) -> bool:
    return any(_within(key, name) or fnmatchcase(key, name) for name in names)
