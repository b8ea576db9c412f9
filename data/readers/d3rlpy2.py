"""d3rlpy 2: each episode's arrays under its number, with no final observations."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from .reading import Column, Damaged, Reading
from .record import Record
from .validation import flags

PART = re.compile(r"observations_(\d{1,18})_(\d{1,18})")  # an episode's number, and an index into a tuple observation


def matches(names: list[str]) -> bool:
    return "num_episodes" in names and "columns" in names


def read(path: Path, arrays: Mapping[str, Column], reading: Reading) -> Iterator[Record]:
    count = np.asarray(arrays["num_episodes"][()])
    if count.ndim or count.dtype.kind not in "iu":
        raise Damaged(f"{path} is damaged: 'num_episodes' is not a whole number. Export it again.")
    parts: dict[int, dict[str, Column]] = defaultdict(dict)  # episode -> the parts of its tuple observations
    for name in arrays:
        if match := PART.fullmatch(name):
            parts[int(match[1])][match[2]] = arrays[name]

    def load(name: str) -> np.ndarray:
        if name not in arrays:
            raise Damaged(f"{path} claims {count} episodes but has no '{name}'. Export it again.")
        return arrays[name][()]

    endings = [flags(f"{path}, episode {i}", "terminated", [load(f"terminated_{i}")])[0] for i in range(int(count))]
    marks_time_limits = not all(endings[:-1])  # the last episode may simply be unfinished
    for i, ended in enumerate(endings):
        where = f"{path}, episode {i}"
        observations = {key: part[()] for key, part in parts[i].items()} or load(f"observations_{i}")
        actions = load(f"actions_{i}")
        rewards = load(f"rewards_{i}")
        if not marks_time_limits:
            ended = reading.ends.terminated(ended, np.size(rewards))
        yield Record.of(where, "d3rlpy2", observations, actions, rewards, terminated=ended, truncated=not ended)
