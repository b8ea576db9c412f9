"""Whatever a file holds, reading it gives a result that trains, or a UserError that names it."""

import json
import random
from pathlib import Path

import h5py
import numpy as np
import pytest

from ginrl.data import OfflineDataset, UserError, save_trajectory
from ginrl.data.datasets.inspection import describe

from . import builders as b

ROUNDS = 80
JUNK = [None, True, -1, 0, 0.5, 10**30, 10**12, float("nan"), "x", [], {}, [[]], [None], [[1], [1, 2]], {"a": [1]}]
CHANGES = [
    lambda a: a[:0],
    lambda a: a[1:],
    lambda a: a[None],
    lambda a: a.flat[0],
    lambda a: np.stack([a, a], -1),
    lambda a: np.zeros((len(a), 0)),
    lambda a: a.astype("S4"),
    lambda a: a.astype(np.complex64),
    lambda a: a.astype(np.float16),
    lambda a: a.astype(bool),
    lambda a: np.zeros(a.shape, [("x", "f4")]),
    lambda a: np.full(a.shape, 2**64 - 1, np.uint64),
    lambda a: np.full(a.shape, -(2**63)),
    lambda a: np.full(a.shape, np.nan),
    lambda a: np.full(a.shape, 1e300),
]


def outcome(path):
    results = []
    for spaces in (None, b.CHOICE, b.TORQUE):
        try:
            if spaces is None:
                json.dumps(describe(OfflineDataset(str(path))), allow_nan=False)
                spaces = OfflineDataset(str(path)).spaces()
            batch = b.batch(b.opened(path, spaces), spaces, 4)
        except UserError as error:
            assert path.name in str(error)
            results.append("refused")
        else:
            assert all(np.isfinite(array).all() for array in (batch.rl2, *batch.observations.values()))
            assert batch.time.min() >= 0
            results.append("read")
    return results


def mutate_json(rng, value):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(JUNK)
    value = value.copy()
    at = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    if rng.random() < 0.15:
        del value[at]
    else:
        value[at] = mutate_json(rng, value[at])
    return value


def sample(name, folder):
    if name == "ginrl":
        t = b.episode(4, first_step=2, first_rl2=np.ones(4), action_known=np.ones(4, bool), extras={"x": np.ones(4)})
        save_trajectory(folder / "clean.npz", t, b.CHOICE)
        return dict(np.load(folder / "clean.npz"))
    if name == "amago":
        return b.amago_arrays(b.episode(4, first_step=2))
    if name == "imitation":
        return b.imitation_arrays(b.episodes())
    if name == "robomimic":
        return b.robomimic_arrays(b.episodes([3, 2]))
    if name == "rlds":
        return b.with_final_rows(b.episodes()) | {"discount": np.ones(16), "env_id": np.arange(16) // 12}
    if name == "maniskill":
        return b.maniskill_arrays(b.episodes([3, 2]))
    if name == "tianshou":
        return b.tianshou_arrays(b.episodes())
    if name == "two axes":
        return b.by_time([b.episodes([2, 4]), b.episodes([5, 1], seed=2)])
    if name in ("episode_ends", "ogbench"):
        arrays = b.flat(b.episodes())
        del arrays["timeouts"]
        return arrays | ({"masks": np.arange(13) % 3} if name == "ogbench" else {name: np.array([4, 10, 13])})
    if name == "logged":
        rows = b.log_rows(b.episodes())
        arrays = b.flat(b.episodes()) | {key: np.array([row[key] for row in rows]) for key in ("episode", "step")}
        return {"dones": arrays.pop("terminals"), "episode_starts": arrays["step"] == 0} | arrays
    if name == "d3rlpy2":
        with h5py.File(Path(__file__).parent / "fixtures/d3rlpy2_tuple.h5") as file:
            return {key: np.asarray(file[key][()]) for key in file if key != "version"} | {"columns": np.zeros(4)}
    arrays = b.flat(b.episodes(), with_next=name == "d4rl")
    if name == "d3rlpy1":
        arrays |= {"episode_terminals": arrays.pop("timeouts") | arrays["terminals"], "discrete_action": np.array(True)}
    return arrays


@pytest.mark.parametrize(
    "name",
    [
        "ginrl",
        "amago",
        "d4rl",
        "d3rlpy1",
        "d3rlpy2",
        "imitation",
        "robomimic",
        "logged",
        "rlds",
        "maniskill",
        "tianshou",
        "two axes",
        "episode_ends",
        "ogbench",
    ],
)
def test_changed_arrays(tmp_path, name):
    rng, clean, seen = random.Random(0), sample(name, tmp_path), set()
    for _ in range(ROUNDS // 2):
        arrays, key = dict(clean), rng.choice([key for key in clean if key != "ginrl"])
        array, roll = np.atleast_1d(arrays.pop(key)), rng.random()
        if roll < 0.9:
            arrays[key + "/x" if roll < 0.1 else key] = rng.choice(CHANGES)(array)
        seen.update(
            outcome(
                (b.write_hdf5 if name.startswith(("d3", "robo", "mani", "tian")) else b.write_npz)(
                    tmp_path / "fuzzed", arrays
                )
            )
        )
    assert seen == {"read", "refused"}


def test_changed_metadata(tmp_path):
    rng, arrays, seen = random.Random(0), sample("ginrl", tmp_path), set()
    for _ in range(ROUNDS):
        header = json.loads(arrays["ginrl"].item())
        header = (
            header | {"spaces": mutate_json(rng, header["spaces"])} if rng.random() < 0.5 else mutate_json(rng, header)
        )
        seen.update(outcome(b.write_npz(tmp_path / "fuzzed", arrays | {"ginrl": np.array(json.dumps(header))})))
    assert seen == {"read", "refused"}


def test_changed_json_lines(tmp_path):
    rng, steps, seen = random.Random(0), b.rllib_steps(b.episodes([2, 3])), set()
    for _ in range(ROUNDS):
        lines = list(rng.choice([steps, b.rllib_batches(steps, 3)]))
        at = rng.randrange(len(lines))
        lines[at] = mutate_json(rng, lines[at])
        seen.update(outcome(b.write_lines(tmp_path / "fuzzed", lines)))
    assert seen == {"read", "refused"}


def test_changed_cells(tmp_path):
    rng, clean, seen = random.Random(0), b.log_rows(b.episodes()), set()
    junk = [*JUNK, "", " ", "1,5", "1e999", "[1 2]", "[", '"', "\n", "\0", "é", "TRUE"]
    for _ in range(ROUNDS):
        rows, name, value = [dict(row) for row in clean], rng.choice(list(clean[0])), rng.choice(junk)
        for row in rows if rng.random() < 0.4 else [rng.choice(rows)]:
            row[name] = value
        seen.update(outcome(b.write_csv(tmp_path / "fuzzed.csv", rows, rng.choice(",;\t"))))
    assert seen == {"read", "refused"}


@pytest.mark.parametrize("row", ["a step", "an episode"])
def test_changed_parquet_columns(tmp_path, row):
    rng, clean, seen = random.Random(0), b.rllib_steps(b.episodes()), set()
    if row == "an episode":
        clean = [{"obs": [[0.5] * 3] * 3, "acts": [0, 1], "rews": [1.0, 1.0], "terminal": True, "infos": ["", ""]}]
    junk = [None, True, -1, 0.5, float("nan"), "x", b"x", [], [[]], [None], [[1], [1, 2]], {"a": [1]}, [{"a": 1}], [1]]
    for _ in range(ROUNDS):
        name, value = rng.choice(list(clean[0])), rng.choice(junk)
        seen.update(outcome(b.write_parquet(tmp_path / "fuzzed", [row | {name: value} for row in clean])))
    assert seen == {"read", "refused"}


@pytest.mark.parametrize("write", [b.write_csv, b.write_parquet])
def test_changed_bytes_of_tables(tmp_path, write):
    rng, path, seen = random.Random(0), tmp_path / "fuzzed", set()
    clean = write(path, b.log_rows(b.episodes([2, 2]))).read_bytes()
    for _ in range(ROUNDS):
        content = bytearray(clean)
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        seen.update(outcome(path))
    assert seen == {"read", "refused"}


@pytest.mark.parametrize("compress", [False, True])
def test_changed_bytes(tmp_path, compress):
    rng, path, seen = random.Random(0), tmp_path / "fuzzed", set()
    save_trajectory(path, b.episode(3), b.CHOICE, compress)
    clean = path.read_bytes()
    for _ in range(ROUNDS // 2):
        content = bytearray(clean)
        content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        seen.update(outcome(path))
    assert seen == {"read", "refused"}
