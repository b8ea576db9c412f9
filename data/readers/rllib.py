"""RLlib's JSON lines: each a batch of columns, or one step. An episode may span lines and files."""

import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .ends import EpisodeEnds
from .flat import episode_stops
from .reading import ZIP_ERRORS, Reading, parsing, pickled
from .record import Record
from .transitions import split_at_gaps
from .validation import column, finite, flags, leaves, rows_of

Shard = Path | zipfile.Path  # one file of JSON lines, on its own or inside a zip
Columns = dict[str, np.ndarray]  # observations under 'obs/KEY' and 'new_obs/KEY'
Key = tuple[Any, Any]  # episode and agent

REQUIRED = ["obs", "new_obs", "actions", "rewards"]
FLAGS = ["dones", "terminateds", "truncateds"]
IDS = ["eps_id", "agent_index"]
USED = [*REQUIRED, *FLAGS, *IDS, "t", "action_logp"]


def is_json(head: bytes) -> bool:
    return head.decode("utf-8-sig", "replace").lstrip().startswith("{")


def is_shard(shard: Shard) -> bool:
    """Whether a file's first line looks like RLlib data, and not like the other JSON that a folder may hold."""
    with parsing(str(shard), *ZIP_ERRORS), shard.open("rb") as file:
        head = file.read(2**20)
    first_line = head.lstrip().partition(b"\n")[0]
    return is_json(head) and any(word in first_line for word in (b'"SampleBatch"', b'"obs"', b'"new_obs"'))


def shards_in(path: Path, archive: zipfile.ZipFile, reading: Reading) -> list[zipfile.Path]:
    """The shards in a zip, with shorter names first so that numbered ones are in order."""
    reading.size_limit(path).check_total(sum(info.file_size for info in archive.infolist()), is_json=True)
    archive.filename = str(path)  # for messages; an archive that was read into memory has no name
    members = (zipfile.Path(archive, name) for name in sorted(set(archive.namelist()), key=lambda n: (len(n), n)))
    return [member for member in members if member.is_file() and is_shard(member)]


def read(shards: Sequence[Shard], reading: Reading) -> Iterator[Record]:
    # Some files never set a done flag, so a first pass finds the last line of each episode. The second pass then holds
    # only the episodes that are still open.
    last_line = {}
    for number, (where, batch) in enumerate(reading.progress(_batches(shards, reading), "line")):
        last_line |= dict.fromkeys(_rows_by_episode(where, batch), number)

    open_episodes: dict[Key, list[Columns]] = defaultdict(list)
    lines = max(last_line.values(), default=-1) + 1
    for number, (where, batch) in enumerate(reading.progress(_batches(shards, reading), "line", lines)):
        groups = _rows_by_episode(where, batch)
        columns = _columns(where, batch) if groups else {}
        for key, rows in groups.items():
            open_episodes[key].append({name: array[rows] for name, array in columns.items()})
            episode_id = key[0]
            if number == last_line[key] or (episode_id is None and _ends(columns)[rows[-1]]):
                name = where if episode_id is None else f"{where}, episode {episode_id}"
                yield from _episodes(name, _joined(name, open_episodes.pop(key)), reading.ends)


def _batches(shards: Sequence[Shard], reading: Reading) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place, for messages, and its batch."""
    for shard in shards:
        on_disk = Path(str(shard.root.filename)) if isinstance(shard, zipfile.Path) else shard
        longest = reading.size_limit(on_disk).longest_line
        with parsing(str(shard), *ZIP_ERRORS), shard.open("rb") as file:
            next_line = partial(io.TextIOWrapper(file, encoding="utf-8-sig").readline, longest + 1)
            for number, line in enumerate(iter(next_line, ""), 1):
                where = f"{shard}, line {number}"
                if len(line) > longest:
                    raise UserError(
                        f"{where} is past the limit of {longest:,} characters. Write smaller batches, or if you trust "
                        "the file, raise OfflineDataset.max_expanded_gb."
                    )
                if line.strip():
                    yield where, _batch(where, line)


def _batch(where: str, line: str) -> dict[str, Any]:
    """Parses one line. A line with a single step becomes a batch of one."""
    try:
        batch = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{where} is not whole JSON ({error}). Each line must hold one batch or step.") from error
    if isinstance(batch, dict) and "policy_batches" in batch:
        batch = _only_policy(where, batch["policy_batches"])
    if not isinstance(batch, dict) or not batch.keys() >= {*REQUIRED} or not batch.keys() & {"dones", "terminateds"}:
        raise UserError(f"{where} is not RLlib data. Each line needs {REQUIRED}, and 'dones' or 'terminateds'.")
    batch = {name: batch[name] for name in USED if name in batch}
    if not isinstance(batch["rewards"], list):
        batch = {name: _one_row(value) for name, value in batch.items()}
    for name in REQUIRED:
        first = batch[name][0] if isinstance(batch[name], list) and batch[name] else batch[name]
        if isinstance(first, str) and len(first) > 32:  # shorter text is a word or a quoted number
            raise pickled(
                where,
                f"the compressed column '{name}'",
                "Have RLlib write the data again with output_compress_columns=[]; if you trust the file, RLlib's "
                "JsonReader can load it for that.",
            )
    return batch


def _only_policy(where: str, policies: Any) -> Any:
    """The one batch inside a MultiAgentBatch, in which RLlib wraps even a single agent's."""
    if not isinstance(policies, dict) or len(policies) != 1:
        names = list(policies) if isinstance(policies, dict) else []
        raise UserError(
            f"{where} is a MultiAgentBatch of the policies {names}, and ginrl reads only that of a single policy. "
            "Write the SampleBatch of the policy to learn from instead."
        )
    return next(iter(policies.values()))


def _one_row(value: Any) -> Any:
    return {name: _one_row(part) for name, part in value.items()} if isinstance(value, dict) else [value]


def _rows_by_episode(where: str, batch: dict[str, Any]) -> dict[Key, list[int]]:
    steps = len(batch["rewards"])
    for name in IDS:
        ids = batch.get(name, [0] * steps)
        if not isinstance(ids, list) or len(ids) != steps or not all(isinstance(i, int | float | str) for i in ids):
            raise UserError(f"{where}: '{name}' does not fit the {steps} rewards. Give each step one number or name.")
    groups = defaultdict(list)
    for row, key in enumerate(zip(*(batch.get(name, [None] * steps) for name in IDS), strict=True)):
        groups[key].append(row)
    return groups


def _columns(where: str, batch: dict[str, Any]) -> Columns:
    """A batch's lists as checked arrays."""
    columns = {}
    for name, values in batch.items():
        if name in ("obs", "new_obs"):
            columns |= {f"{name}/{key}": rows_of(where, name, part) for key, part in leaves(values)}
        elif name in FLAGS:
            columns[name] = flags(where, name, values)
        elif name == "t":
            columns[name] = column(where, name, finite(where, name, values))
        elif name not in IDS:
            columns[name] = rows_of(where, name, values)
    if len({len(array) for array in columns.values()}) > 1 or not any(name.startswith("obs/") for name in columns):
        lengths = {name: len(array) for name, array in columns.items()}
        raise UserError(f"{where}: the columns have the lengths {lengths}. Give each of them one row per step.")
    return columns


def _ends(columns: Columns) -> np.ndarray:
    """Whether each step has any of the done flags."""
    return np.any([columns[name] for name in FLAGS if name in columns], axis=0)


def _joined(where: str, pieces: list[Columns]) -> Columns:
    """Joins the pieces of one episode, in the order of their steps."""
    layouts = [{name: array.shape[1:] for name, array in piece.items()} for piece in pieces]
    if odd := [layout for layout in layouts if layout != layouts[0]]:
        raise UserError(f"{where}: some lines have the columns {layouts[0]} and others {odd[0]}. They must agree.")
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    # Shards come in any order, so sort by the step index. If an index repeats, an episode id was reused, and the order
    # in the files is the best there is.
    if "t" in columns:
        _, order = np.unique(columns["t"], return_index=True)
        if len(order) == len(columns["t"]):
            columns = {name: array[order] for name, array in columns.items()}
    return columns


def _episodes(where: str, columns: Columns, ends: EpisodeEnds) -> Iterator[Record]:
    """Splits the steps of one episode id at each done flag, and at each gap in the observations."""
    for start, stop in pairwise([0, *episode_stops(_ends(columns)).tolist()]):
        episode = {name: array[start:stop] for name, array in columns.items()}
        now, following = (
            {name.removeprefix(prefix): array for name, array in episode.items() if name.startswith(prefix)}
            for prefix in ("obs/", "new_obs/")
        )
        for rows, observations in split_at_gaps(where, now, following):
            first_step = max(int(episode["t"][rows.start]), 0) if "t" in episode else rows.start
            terminated = episode["terminateds" if "terminateds" in episode else "dones"][rows][-1]
            if not ("terminateds" in episode and episode.keys() & {"truncateds", "dones"}):
                terminated = ends.terminated(terminated, first_step + rows.stop - rows.start)
            ends.note_cut(rows.stop - rows.start, at_gap=rows.stop < stop - start)
            yield Record.of(
                where,
                "rllib",
                observations,
                episode["actions"][rows],
                episode["rewards"][rows],
                terminated=terminated,
                truncated=not terminated and rows.stop == stop - start,
                first_step=first_step,
                extras={"log_prob": episode["action_logp"][rows]} if "action_logp" in episode else {},
            )
