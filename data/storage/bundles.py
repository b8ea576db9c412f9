"""Files of many trajectories, end to end. A thousand environments end too many episodes to give each a file."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..readers import native
from ..readers.amago import OBSERVATION
from ..readers.npz import Arrays
from ..readers.reading import Damaged, parsing
from ..readers.record import Record
from ..readers.validation import LARGEST
from ..spaces import Spaces
from ..trajectory import Trajectory

HEADER = "ginrl_bundle"
VERSION = 1
BUNDLE_BYTES = 2**24  # of observations, past which another file is begun
LABELS = ("terminated", "truncated", "first_step", "scenario", "episode")  # arrays with an entry for each trajectory


def groups(trajectories: Sequence[Trajectory], spaces: Spaces) -> list[Sequence[Trajectory]]:
    """Consecutive trajectories, about a file's worth in each group."""
    row_bytes = sum(int(np.prod(shape)) * spaces.dtypes[key].itemsize for key, shape in spaces.shapes.items())
    files = np.cumsum([len(t) + 1 for t in trajectories]) * row_bytes // BUNDLE_BYTES
    starts = np.flatnonzero(np.diff(files, prepend=-1)).tolist()
    return [trajectories[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False)]


def arrays_of(group: Sequence[Trajectory], spaces: Spaces) -> dict[str, Any] | None:
    """The content of their file. None unless they are as a vector environment's collector makes them."""
    extras = group[0].extras.keys()
    if not all(
        (t.agent, t.task) == (None, None)
        and t.action_known is None
        and None not in (t.scenario, t.episode)
        and (t.first_rl2 is None) == (t.first_step == 0)
        and (t.extras.keys(), t.observations.keys()) == (extras, spaces.leaves.keys())
        for t in group
    ):
        return None
    lengths = np.array([len(t) for t in group])
    steps, codec = lengths.sum(), spaces.actions
    arrays: dict[str, Any] = {}
    for name, parts, shape, dtype in [
        ("actions", [t.actions for t in group], (steps, *codec.shape), codec.dtype),
        ("rewards", [t.rewards for t in group], (steps,), np.float32),
        *(
            (OBSERVATION + key, [t.observations[key] for t in group], (steps + len(group), *shape), spaces.dtypes[key])
            for key, shape in spaces.shapes.items()
        ),
    ]:
        array = arrays[name] = np.concatenate(parts)
        if (array.shape, array.dtype) != (shape, dtype) or (
            array.dtype.kind == "f" and not abs(array).max() <= LARGEST
        ):
            return None
    return arrays | {
        HEADER: np.array(json.dumps({"version": VERSION, "spaces": spaces.to_json()}).encode()),
        "lengths": lengths,
        "first_rl2": np.array([t.first_rl2 for t in group if t.first_step], np.float32),  # of those that have one
        **{name: np.array([getattr(t, name) for t in group]) for name in LABELS},
        **{native.EXTRA + name: np.concatenate([t.extras[name] for t in group]) for name in extras},
    }


def read(path: Path, arrays: Arrays) -> Iterator[Record]:
    with parsing(path, *native.ERRORS):
        header = json.loads(arrays.load(HEADER).item())
        native.require_version(path, header["version"], VERSION)
        spaces = Spaces.from_json(header["spaces"])
        actions, rewards, lengths = (arrays.load(name) for name in ("actions", "rewards", "lengths"))
        observations, extras = arrays.with_prefix(OBSERVATION), arrays.with_prefix(native.EXTRA)
        labels = {name: arrays.load(name).astype(np.int64, casting="safe").tolist() for name in LABELS}
        first_rl2 = list(arrays.load("first_rl2"))[::-1]
        sizes = {len(actions), len(rewards), *(len(rows) - len(lengths) for rows in observations.values())}
        if sizes != {lengths.sum()} or lengths.min() < 1 or min(labels["first_step"]) < 0:
            raise Damaged(f"{path} is damaged: its 'lengths' do not fit its arrays. Copy it again.")
        for i, stop in enumerate(np.cumsum(lengths).tolist()):
            start = stop - lengths.item(i)
            record = Record.of(
                f"{path}, trajectory {i}",
                "ginrl",
                {key: rows[start + i : stop + i + 1] for key, rows in observations.items()},
                actions[start:stop],
                rewards[start:stop],
                first_rl2=first_rl2.pop() if labels["first_step"][i] else None,
                extras={name: rows[start:stop] for name, rows in extras.items()},
                **{name: values[i] for name, values in labels.items()},
            )
            record.spaces = spaces
            yield record
