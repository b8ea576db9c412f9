"""HDF5 with a group for each episode: robomimic's, which MimicGen and Isaac Lab write too, and ManiSkill's."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from ..errors import UserError
from .ends import EpisodeEnds
from .flat import Table, columns_of
from .reading import Column, Reading
from .record import Record
from .roles import Sources, binding, find_roles

MEMBER = re.compile(r"(?:data/(?=demo)|(?=traj))((?:demo|traj)_(\d{1,18}))/(.+)")
MASKS = "mask/"
# The simulator's own state is not what the policy sees, so it has a role only where a binding gives it one.
SIMULATOR_STATE = re.compile(r"(env_)?states(/.*)?")
GENERATOR = "obs/datagen_info/"  # what Isaac Lab Mimic generates demonstrations from


def matches(names: list[str]) -> bool:
    return any(map(MEMBER.fullmatch, names)) and not any(name.partition("/")[0] == "observations" for name in names)


def read(path: Path, arrays: Mapping[str, Column], reading: Reading) -> Iterator[Record]:
    demos: dict[str, dict[str, Column]] = defaultdict(dict)
    for match in sorted(filter(None, map(MEMBER.fullmatch, arrays)), key=lambda match: int(match[2])):
        demos[match[1]][match[3]] = arrays[match[0]]
    if reading.subset is not None:
        wanted = _subset(path, arrays, reading.subset, list(demos))
        demos = {name: demo for name, demo in demos.items() if name in wanted}

    roles: dict[tuple[str, ...], Sources] = {}  # by a group's names, which are nearly always the same in all
    for name, demo in reading.progress(demos.items(), "episode", len(demos)):
        where = f"{path}, {name}"
        if tuple(demo) not in roles:
            roles[tuple(demo)] = _roles(where, list(demo), reading)
        format = "robomimic" if name.startswith("demo") else "maniskill"
        yield from _episode(where, format, columns_of(where, roles[tuple(demo)], demo), reading.ends)


def _roles(where: str, names: list[str], reading: Reading) -> Sources:
    observed = any(name.partition("/")[0] == "obs" for name in names)
    bound = any(target.startswith("observations") for target in reading.columns)
    if not (observed or bound) and (states := next(filter(SIMULATOR_STATE.fullmatch, names), "").partition("/")[0]):
        raise UserError(
            f"{where} has the simulator's '{states}' but no 'obs'. Extract observations with robomimic's "
            f"dataset_states_to_obs.py or ManiSkill's replay_trajectory, or bind {binding({'observations': states})}."
        )
    if not bound and reading.quirks.get("datagen_info", True) and any(name.startswith(GENERATOR) for name in names):
        reading.note(GENERATOR, f"{where}: '{GENERATOR}' is left out, since its target poses give the actions away.")
        names = [name for name in names if GENERATOR not in name]
    return find_roles(where, names, reading)


def _episode(where: str, format: str, columns: dict[str, Column], ends: EpisodeEnds) -> Iterator[Record]:
    """The group as one episode, or nothing if it has no steps. 'dones' may mark every step of success, so only the last
    step's counts."""
    table = Table(where, columns)
    if not table.rows:
        return
    names = ["observations", "next_observations", "actions", "rewards"]
    [(_, episode)] = table.episodes(np.array([table.rows]), names)
    observations = episode["observations"]
    if following := episode["next_observations"]:
        layouts = [
            {key: (rows.shape, rows.dtype.kind in "biuf") for key, rows in each.items()}
            for each in (observations, following)
        ]
        if layouts[0] != layouts[1] or not all(numeric for _, numeric in layouts[0].values()):
            raise UserError(f"{where}: 'obs' and 'next_obs' must be numbers, with the same keys and shapes.")
        observations = {key: np.concatenate([rows, following[key][-1:]]) for key, rows in observations.items()}
    role = "terminals" if "terminals" in columns else "dones"
    terminated = role in columns and table.flags(role)[-1]
    if role == "dones" or not {"dones", "timeouts"} & columns.keys():
        terminated = ends.terminated(terminated, table.rows)
    ending = {"terminated": terminated, "truncated": not terminated}
    yield Record.of(where, format, observations, episode["actions"], episode["rewards"], **ending)


def _subset(path: Path, arrays: Mapping[str, Column], subset: str, demos: list[str]) -> set[str]:
    """The names of the demonstrations that a mask lists."""
    if MASKS + subset not in arrays:
        masks = [name.removeprefix(MASKS) for name in arrays if name.startswith(MASKS)]
        raise UserError(f"OfflineDataset.subset is '{subset}', but the masks of {path} are {masks}.")
    listed = np.ravel(arrays[MASKS + subset][()]).tolist()
    names = {name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in listed}
    if absent := names.difference(demos):
        raise UserError(f"{path}: the mask '{subset}' lists '{min(absent)}', which is not among its demonstrations.")
    return names
