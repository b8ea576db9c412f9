"""Small episodes, and the same episodes as each format stores them."""

import csv
import json
from dataclasses import fields
from pathlib import Path

import h5py
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import settings
from hypothesis import strategies as st

from ginrl.data import Batch, FixedDataset, OfflineDataset, Sampling, Spaces, Storage, Trajectory

VECTOR = Box(-np.inf, np.inf, (3,), np.float32)
CHOICE = Spaces(VECTOR, Discrete(3))
TORQUE = Spaces(VECTOR, Box(-2, 2, (1,), np.float32))

OBSERVATION_SPACES = [
    VECTOR,
    Discrete(5, start=-2),
    Box(0, 255, (2, 2, 3), np.uint8),
    Dict(arm=Tuple([Box(-1, 1, (2,), np.float64), MultiBinary(2)]), goal=MultiDiscrete([2, 3])),
]
ACTION_SPACES = [
    Discrete(1),
    Discrete(3, start=-1),
    Discrete(300),
    MultiDiscrete([2, 3], start=[1, 0]),
    MultiDiscrete([[2, 2], [3, 4]]),
    MultiBinary(3),
    MultiBinary([2, 2]),
    Box(-2, 2, (1,), np.float32),
    Box(np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(2, 3) ** 2, dtype=np.float64),
    Box(0, 9, (2,), np.int32),
]
any_spaces = st.builds(Spaces, st.sampled_from(OBSERVATION_SPACES), st.sampled_from(ACTION_SPACES))
seeds = st.integers(0, 2**16)
episode_lengths = st.lists(st.integers(1, 7), min_size=1, max_size=4)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def episode(steps, spaces=CHOICE, seed=0, terminated=False, **rest):
    rng = np.random.default_rng(seed)
    spaces.observation_space.seed(seed)
    rows = [spaces.flatten(spaces.observation_space.sample()) for _ in range(steps + 1)]
    return Trajectory(
        {key: np.stack([row[key] for row in rows]) for key in spaces.leaves},
        spaces.actions.decode(spaces.actions.random(rng, steps)),
        rng.normal(size=steps).astype(np.float32),
        terminated,
        rest.pop("truncated", not terminated),
        **rest,
    )


def episodes(lengths=(4, 6, 3), spaces=CHOICE, seed=0):
    """The first terminates, the second does not, and so on."""
    return [episode(n, spaces, seed + i, terminated=i % 2 == 0) for i, n in enumerate(lengths)]


def flat(trajectories, with_next=True):
    """D4RL's arrays."""
    last = [np.arange(len(t)) == len(t) - 1 for t in trajectories]
    arrays = {
        "actions": np.concatenate([t.actions for t in trajectories]),
        "rewards": np.concatenate([t.rewards for t in trajectories]),
        "terminals": np.concatenate([end & t.terminated for end, t in zip(last, trajectories, strict=True)]),
        "timeouts": np.concatenate([end & t.truncated for end, t in zip(last, trajectories, strict=True)]),
    }
    for key in trajectories[0].observations:
        suffix = "" if key == "observation" else "/" + key.replace(".", "/")
        arrays["observations" + suffix] = np.concatenate([t.observations[key][:-1] for t in trajectories])
        if with_next:
            arrays["next_observations" + suffix] = np.concatenate([t.observations[key][1:] for t in trajectories])
    return arrays


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_npz(path, arrays):
    with open(path, "wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def amago_arrays(t, spaces=CHOICE):
    actions = spaces.actions.encode(t.actions)
    first = np.zeros(spaces.rl2_width) if t.first_rl2 is None else t.first_rl2
    return {
        **{f"_OBS_KEY_{key}": rows for key, rows in t.observations.items()},
        "rl2s": np.array([first, *([r, *a] for r, a in zip(t.rewards, actions, strict=True))], np.float32),
        "time_idxs": np.array([[t.first_step + i] for i in range(len(t) + 1)]),
        "actions": actions,
        "rews": t.rewards[:, None],
        "dones": np.array([[False]] * (len(t) - 1) + [[t.terminated]]),
    }


def rllib_steps(trajectories):
    return [
        {
            "eps_id": 100 + number,
            "t": i,
            "obs": t.observations["observation"][i].tolist(),
            "new_obs": t.observations["observation"][i + 1].tolist(),
            "actions": t.actions[i].tolist(),
            "rewards": t.rewards[i].item(),
            "terminateds": t.terminated and i == len(t) - 1,
            "truncateds": t.truncated and i == len(t) - 1,
        }
        for number, t in enumerate(trajectories)
        for i in range(len(t))
    ]


def rllib_batches(steps, size):
    chunks = [steps[i : i + size] for i in range(0, len(steps), size)]
    return [{"type": "SampleBatch"} | {name: [step[name] for step in chunk] for name in chunk[0]} for chunk in chunks]


def imitation_arrays(trajectories):
    return {
        "obs": np.concatenate([t.observations["observation"] for t in trajectories]),
        "acts": np.concatenate([t.actions for t in trajectories]),
        "rews": np.concatenate([t.rewards for t in trajectories]),
        "indices": np.cumsum([len(t) for t in trajectories[:-1]]),
        "terminal": np.array([t.terminated for t in trajectories]),
    }


def robomimic_arrays(trajectories):
    """The demos are numbered 0, 3, 12 and so on, so that their names sort in another order."""
    arrays = {}
    for number, t in enumerate(trajectories):
        steps = flat([t])
        demo = {"dones": steps.pop("terminals") | (np.arange(len(t)) < len(t) - 1), "states": np.zeros((len(t), 9))}
        del steps["timeouts"]
        demo |= {name.replace("observations", "obs"): rows for name, rows in steps.items()}
        arrays |= {f"data/demo_{3 * number**2}/{name}": rows for name, rows in demo.items()}
    return arrays


def log_rows(trajectories):
    """A logged table, as a dict for each step. Vectors are spread over numbered columns."""
    arrays = flat(trajectories)
    columns = {
        "episode": np.repeat(np.arange(len(trajectories)), [len(t) for t in trajectories]),
        "step": np.concatenate([np.arange(len(t)) for t in trajectories]),
    }
    for role, name in {"observations": "obs", "next_observations": "next_obs", "actions": "action"}.items():
        rows = arrays[role]
        columns |= {name: rows} if rows.ndim == 1 else {f"{name}_{i}": rows[:, i] for i in range(rows.shape[1])}
    columns |= {"reward": arrays["rewards"], "done": arrays["terminals"]}
    return [dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True)]


def write_csv(path, rows, delimiter=","):
    with open(path, "w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0].keys(), *(row.values() for row in rows)])
    return path


def write_parquet(path, rows):
    import pyarrow.parquet

    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=5)
    return path


def write_lines(path, lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def storage(folder, spaces=CHOICE, **rest):
    return Storage(spaces, folder / "buffer", folder / "scratch", **rest)


def opened(path, spaces=CHOICE, **bindings):
    dataset = OfflineDataset(str(path), **bindings)
    dataset.open(storage(path.parent, spaces))
    return dataset


class Given(FixedDataset):
    def __init__(self, trajectories, memory_cap_gb=8.0):
        self.given, self.memory_cap_gb = trajectories, memory_cap_gb

    def trajectories(self):
        return self.given


def holding(trajectories, spaces=CHOICE):
    """An open dataset of these trajectories. It is all in memory, so it touches no folder."""
    dataset = Given(trajectories)
    dataset.open(storage(Path("unused"), spaces))
    return dataset


def held(dataset, split="train"):
    """The distinct trajectories that sampling reaches, by their first reward."""
    windows = dataset.sample(np.random.default_rng(0), 300, Sampling(1), split)
    return by_reward({w.trajectory.rewards[0]: w.trajectory for w in windows}.values())


def by_reward(trajectories):
    return sorted(trajectories, key=lambda t: t.rewards[0])


def batch(dataset, spaces=CHOICE, count=24):
    return Batch.pack(dataset.sample(np.random.default_rng(1), count, Sampling(4, "both")), spaces)


def assert_same(actual, expected):
    """For trajectories, batches and lists of them: every field, dtypes included."""
    if isinstance(expected, list):
        for a, b in zip(actual, expected, strict=True):
            assert_same(a, b)
    elif isinstance(expected, Trajectory | Batch):
        for field in fields(expected):
            assert_same(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same([actual[key] for key in expected], list(expected.values()))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(np.asarray(actual), expected, strict=True)
    else:
        assert actual == expected


def with_final_rows(trajectories, late=()):
    """A row for every observation. Zeros fill an episode's last action and reward, or its first if they are `late`."""
    arrays = {}
    for key in trajectories[0].observations:
        name = "observations" if key == "observation" else f"observations/{key}"
        arrays[name] = np.concatenate([t.observations[key] for t in trajectories])
    for name in ("actions", "rewards"):
        parts = [
            [rows := getattr(t, name), np.zeros_like(rows[:1])][:: -1 if name in late else 1] for t in trajectories
        ]
        arrays[name] = np.concatenate([part for pair in parts for part in pair])
    last = np.concatenate([np.arange(len(t) + 1) == len(t) for t in trajectories])
    ended = np.concatenate([np.full(len(t) + 1, t.terminated) for t in trajectories])
    return arrays | {"is_first": np.roll(last, 1), "is_last": last, "is_terminal": last & ended}


def maniskill_arrays(trajectories):
    arrays = {}
    for number, t in enumerate(trajectories):
        steps = flat([t], with_next=False)
        group = {"terminated": steps["terminals"], "truncated": steps["timeouts"], "actions": t.actions}
        group |= {"rewards": t.rewards, "env_states/actors/cube": np.zeros((len(t) + 1, 13))}
        group |= {"obs" if key == "observation" else f"obs/{key}": rows for key, rows in t.observations.items()}
        arrays |= {f"traj_{3 * number**2}/{name}": rows for name, rows in group.items()}
    return arrays


def tianshou_arrays(trajectories):
    names = {"observations": "obs", "next_observations": "obs_next", "actions": "act", "rewards": "rew"}
    names |= {"terminals": "terminated", "timeouts": "truncated"}
    return {f"_meta/{names[name]}": rows for name, rows in flat(trajectories).items()}


def by_time(streams):
    """The arrays of several environments with equally many steps, along the axes (time, environment)."""
    return {name: np.stack([flat(stream)[name] for stream in streams], 1) for name in flat(streams[0])}
