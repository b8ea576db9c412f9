"""Finds which of a file's arrays or columns hold the observations, the actions, the rewards and the episodes' ends."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from ..errors import UserError
from ..spaces import BARE
from .reading import Damaged, Reading

# Role -> its usual names. Case, spaces, underscores, dots and hyphens do not count.
USUAL_NAMES = {
    "observations": ["observations", "observation", "obs"],
    "next_observations": ["next_observations", "next_observation", "next_obs", "new_obs", "obs_next"],
    "actions": ["actions", "action", "acts", "act"],
    "rewards": ["rewards", "reward", "rews", "rew", "next.reward"],
    "terminals": ["terminals", "terminal", "terminations", "terminated", "terminateds", "next.terminated"],
    "timeouts": ["timeouts", "timeout", "truncations", "truncated", "truncateds", "next.truncated"],
    "dones": ["dones", "done", "next.done"],
    "masks": ["masks"],
    "episode_starts": ["episode_starts", "episode_start"],
    "last_rows": ["last_rows", "is_last"],
    "episode_ends": ["episode_ends"],
    "episodes": ["episodes", "episode", "episode_index", "episode_id", "eps_id", "trajectory_id"],
    "steps": ["step", "step_index", "frame_index", "timestep", "t"],
    "environments": ["environments", "env_id", "env_index", "env_idx"],
}
# These count only in a file with no usual name for the role. Beside observations, a state is the simulator's.
SECOND_NAMES = {
    "observations": ["states", "state"],
    "next_observations": ["next_states", "next_state"],
    "terminals": ["is_terminal", "is_terminated"],
    "timeouts": ["is_truncated"],
    "dones": ["is_done", "dones_float"],
    "masks": ["discount", "discounts"],
    "episode_starts": ["is_first", "reset"],
}
SUCCESS = "next.success"  # LeRobot's 'next.done' ends every recording, so only this marks a termination
# What pandas, LeRobot, RLlib and simulators write beside the steps. No learner needs it.
BOOKKEEPING = re.compile(
    r"|index|Unnamed: 0|__index_level_0__|timestamp|task_index|seed|infos?([/.].*)?|qpos|qvel|prev_(action|reward)s"
    r"|action_(prob|logp|dist_inputs)|value_targets|vf_preds|advantages|unroll_id|weights(_seq_no)?"
)
OBSERVATION_ROLES = ("observations", "next_observations")  # these may be groups, with a part for each key
VECTOR_ROLES = (*OBSERVATION_ROLES, "actions")  # these may be spread over numbered columns
NUMBERED = re.compile(r"(.*?\D)[\s_.\[/]*(\d{1,9})\]?")
MOST_LISTED = 40  # names in a message

Sources = dict[str, list[str]]  # a role, or a part of one such as 'observations/arm' -> the names that it is made of


def find_roles(where: object, names: Sequence[str], reading: Reading, scalars: Collection[str] = ()) -> Sources:
    """The names that fill each role, by `OfflineDataset.columns` or else by their usual meaning.

    `scalars` are a table's columns of one number each, which may be the numbered entries of a vector.
    """
    finder = _Finder(where, names, scalars)
    sources: Sources = {}
    for target, wanted in reading.columns.items():
        sources |= finder.bound(target, wanted)
    bound_roles = {role_of(target) for target in reading.columns}
    finder.claim(sources)

    has_observations = "observations" in bound_roles or finder.usual("observations", USUAL_NAMES["observations"])
    for role, usual in USUAL_NAMES.items():
        if role not in bound_roles:
            second = [] if role in OBSERVATION_ROLES and has_observations else SECOND_NAMES.get(role, [])
            sources |= finder.usual(role, usual) or finder.usual(role, second)
    if sources.get("dones") == ["next.done"] and "terminals" not in {*sources, *bound_roles} and SUCCESS in names:
        sources["terminals"] = [SUCCESS]

    found = set(map(role_of, sources))
    if missing := [role for role in ("observations", "actions") if role not in found]:
        # In a folder, such a file is taken for something else and set aside, unless it has one of the two.
        raise (UserError if has_observations or "actions" in found else Damaged)(
            f"{where} holds {listed(names)}, which is no layout that ginrl reads: it has no {missing}. Bind "
            f"{binding(dict.fromkeys(missing, 'NAME'))}, with a name or a list of names."
        )
    if "rewards" not in found and "rewards" not in bound_roles:
        reading.note("no rewards", f"{where} has no rewards, so its actions can only be cloned.")
    kept = reading.choose_keys(where, [key_of(target) for target in sources if role_of(target) == "observations"])
    return {t: parts for t, parts in sources.items() if role_of(t) not in OBSERVATION_ROLES or key_of(t) in kept}


def check_unused(
    where: object, names: Sequence[str], sources: Sources, reading: Reading, numeric: Iterable[str]
) -> None:
    """Notes the names with no role, and refuses to learn from the file while one of the `numeric` ones may need one."""
    reading.unused.update(dict.fromkeys(filter(None, unused(names, sources))))
    # What has a usual name and no role was left out by `OfflineDataset.columns` or by `ObservationKeys`.
    known = role_names(reading)
    lost = [name for name in unused(numeric, sources) if not BOOKKEEPING.fullmatch(name)]
    lost = [name for name in lost if not count_role_names([re.split(r"[/.]", name)[0], name], known)]
    if lost and reading.learns:
        example = {"observations": ["NAME", "NAME"]} if "rewards" in sources else {"rewards": lost[0]}
        finding = f"{where} has numbers with no role, which would be lost: {listed(lost)}."
        reading.quirks.suspect("lost_columns", f"{finding} Give them one, as in {binding(example)}.")


def role_names(reading: Reading) -> set[str]:
    """All the names that give a column a role, for `count_role_names`."""
    bound = [[wanted] if isinstance(wanted, str) else wanted or [] for wanted in reading.columns.values()]
    return {_plain(name) for names in (*USUAL_NAMES.values(), *SECOND_NAMES.values(), *bound) for name in names}


def count_role_names(cells: Iterable[str], known: set[str]) -> int:
    """How many cells name a role, perhaps with a number. This tells a table's header from a title above it."""
    return sum(name in known or name.rstrip("0123456789[]") in known for name in map(_plain, cells))


def role_of(target: str) -> str:
    return target.partition("/")[0]


def key_of(target: str) -> str:
    """The key as `Spaces` has it: 'observations/arm/0' gives 'arm.0'."""
    return target.partition("/")[2].replace("/", ".") or BARE


def unused(names: Iterable[str], sources: Sources) -> list[str]:
    used = {name for parts in sources.values() for name in parts}
    return [name for name in names if name not in used]


def binding(columns: Mapping[str, object]) -> str:
    return f"OfflineDataset.columns = {dict(columns)}"


def listed(names: Sequence[str]) -> str:
    """The names for a message, of a length that can be read."""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    return f"{[name[:60] for name in names[:MOST_LISTED]]}{more}"


def _plain(name: str) -> str:
    return re.sub(r"[\s_.\-]", "", name.lower())


class _Finder:
    """Looks names up in one file."""

    def __init__(self, where: object, names: Sequence[str], scalars: Collection[str]) -> None:
        self._where = where
        self._names = names
        self._counts = Counter(names)
        self._scalars = set(scalars)
        self._free = list(self._counts)  # those that no binding has taken

    def claim(self, sources: Sources) -> None:
        self._free = unused(self._free, sources)

    def bound(self, target: str, wanted: str | Sequence[str] | None) -> Sources:
        """The sources that one entry of `OfflineDataset.columns` names."""
        role = role_of(target)
        if role not in USUAL_NAMES or (role != target and role not in OBSERVATION_ROLES):
            raise UserError(
                f"OfflineDataset.columns has the role '{target}'. The roles are {list(USUAL_NAMES)}, and parts of "
                "the first two, as in 'observations/arm'."
            )
        if not wanted:
            return {}
        if isinstance(wanted, str) and wanted not in self._counts and (sources := self._named(target, wanted)):
            return sources
        parts = [wanted] if isinstance(wanted, str) else list(wanted)
        if absent := [name for name in parts if name not in self._counts]:
            raise UserError(f"OfflineDataset.columns names {absent}, but {self._where} holds {listed(self._names)}.")
        return {target: self._unique(parts)}

    def usual(self, role: str, usual_names: list[str]) -> Sources:
        """The sources under the one of these names that the file uses."""
        found = [sources for name in usual_names if (sources := self._named(role, name))]
        if len(found) > 1:
            raise self._ambiguous(role, [name for sources in found for parts in sources.values() for name in parts])
        return found[0] if found else {}

    def _named(self, target: str, stem: str) -> Sources:
        """The name `stem` itself, its numbered columns ('obs_0') and the parts of its group ('obs/arm', 'obs.arm')."""
        role = role_of(target)
        plain_stem = _plain(stem)
        entries: dict[str, list[tuple[int | None, str]]] = defaultdict(list)  # target -> (number, name)
        for name in self._free:
            numbered = NUMBERED.fullmatch(name) if name in self._scalars and role in VECTOR_ROLES else None
            base = numbered[1] if numbered else name
            entry = (int(numbered[2]) if numbered else None, name)
            group, *key = re.split(r"[/.]", base, maxsplit=1)
            if _plain(base) == plain_stem:
                entries[target].append(entry)
            elif key and _plain(group) == plain_stem:
                entries[f"{target}/{key[0]}"].append(entry)
        if role not in OBSERVATION_ROLES and entries:
            if target not in entries:
                parts = [name for group in entries.values() for _, name in group]
                raise UserError(
                    f"{self._where}: '{stem}' is a group. Store it as one array, or bind {binding({role: parts})}."
                )
            entries = {target: entries[target]}
        return {part: self._in_order(part, group) for part, group in entries.items()}

    def _in_order(self, target: str, entries: list[tuple[int | None, str]]) -> list[str]:
        """One name, or numbered ones in the order of their numbers."""
        names = self._unique([name for _, name in entries])
        numbered = sorted((number, name) for number, name in entries if number is not None)
        if len(numbered) < len(entries):
            if len(names) > 1:
                raise self._ambiguous(target, names)
            return names
        first = min(numbered[0][0], 1)
        if [number for number, _ in numbered] != list(range(first, first + len(numbered))):
            raise UserError(
                f"{self._where}: the columns {listed(names)} are not numbered one by one from 0 or 1, so one may be "
                f"missing or misspelt. If not, list them: {binding({target: ['NAME', 'NAME']})}."
            )
        return [name for _, name in numbered]

    def _unique(self, names: list[str]) -> list[str]:
        if repeated := [name for name in names if self._counts[name] > 1]:
            raise UserError(f"{self._where} has several columns named '{repeated[0]}'. Rename or remove all but one.")
        return names

    def _ambiguous(self, target: str, names: list[str]) -> UserError:
        return UserError(
            f"{self._where}: more than one of {listed(names)} could be the {target}. Choose, as in "
            f"{binding({target: names[0]})}."
        )
