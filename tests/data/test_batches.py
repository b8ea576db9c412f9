"""`Dataset.batches`, against `sample` and `Batch.pack`."""

import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import Batch, MixtureOfDatasets, ReplayBuffer, Sampling, Spaces, Trajectory, UserError, Window

from .builders import CHOICE, VECTOR, Given, any_spaces, assert_same, episode, episodes, seeded, seeds, storage

MASKED = Spaces(Dict(x=VECTOR, action_mask=MultiBinary(3)), Discrete(3))


def varied(count, spaces, rng, first_id):
    """Trajectories with every optional part. A step's reward is its trajectory's id, plus its index in hundredths."""
    made = []
    for number in range(first_id, first_id + count):
        steps = int(rng.integers(1, 8))
        t = episode(steps, spaces, number, terminated=bool(rng.integers(2)))
        t.rewards = (number + np.arange(steps) / 100).astype(np.float32)
        t.task = f"task {number % 3}"
        if rng.random() < 0.3:
            t.action_known = rng.random(steps) < 0.5
        if rng.random() < 0.3:
            t.first_step, t.first_rl2 = 7, rng.random(spaces.rl2_width, np.float32)
        if rng.random() < 0.3:
            t.extras = {"cost": rng.random(steps), "cost_weight": rng.random(steps), "id": np.full((steps, 2), number)}
        made.append(t)
    return made


def mixture(folder, spaces, seed, cap=8.0, share=None):
    """Ids 0 to 5 are offline, 6 and 7 protected, and from 8 on fresh. The buffer has dropped 8 to 11."""
    rng = np.random.default_rng(seed)
    fixed, protected, fresh = varied(6, spaces, rng, 0), varied(2, spaces, rng, 6), varied(12, spaces, rng, 8)
    dataset = MixtureOfDatasets([Given(fixed, cap), ReplayBuffer(share, cap)], [0.3, 0.7])
    dataset.open(storage(folder, spaces, max_size=8, writes=False))
    dataset.add(protected, protected=True)
    for first in range(0, 12, 2):
        dataset.add(fresh[first : first + 2])
    for t in fresh:
        t.fresh = True
    return dataset, fixed + protected + fresh


def windows_of(batch, trajectories):
    """Finds a batch's windows again, from the raw rewards in `rl2`."""
    first_rows = np.cumsum([0, *batch.lengths[:-1]])
    first_steps = first_rows - np.arange(len(first_rows))
    windows = []
    for reward, steps in zip(batch.rl2[first_rows + 1, 0], batch.remaining[first_steps], strict=True):
        number, start = divmod(round(float(reward) * 100), 100)
        windows.append(Window(trajectories[number], start, start + steps))
    return windows


@seeded(40)
@given(
    any_spaces | st.just(MASKED),
    seeds,
    st.builds(Sampling, st.integers(1, 5), st.sampled_from(["none", "left", "right", "both"]), st.booleans()),
    st.sampled_from([8.0, 1e-6, 0.0]),
    st.sampled_from([None, 0.25]),
)
def test_batches_equal_their_windows_packed_one_by_one(spaces, seed, sampling, cap, share):
    with tempfile.TemporaryDirectory() as folder:
        dataset, trajectories = mixture(Path(folder), spaces, seed, cap, share)
        rng = np.random.default_rng(seed)
        fixed = Sampling(sampling.max_steps, sampling.overhang, sampling.by_length, fixed_shape=True)
        batches, padded = (list(dataset.batches(rng, 6, 3, each, spaces)) for each in (sampling, fixed))
        for drawn, pad_to in ((batches, None), (padded, fixed.max_steps)):
            windows = [window for batch in drawn for window in windows_of(batch, trajectories)]
            assert_same(drawn, list(Batch.pack(windows, spaces, pad_to).split(3)))
            for batch in drawn:  # only its extras depend on the batches that were drawn with it
                alone = Batch.pack(windows_of(batch, trajectories), spaces, pad_to)
                assert_same([replace(batch, extras={})], [replace(alone, extras={})])
        assert {batch.lengths for batch in padded} == {(fixed.max_steps + 1,) * 3}
        for batch in batches + padded:
            batch.map(lambda array: array.flags.c_contiguous or pytest.fail("An array is not contiguous."))


def test_every_batch_keeps_the_shares_and_only_held_trajectories_are_drawn(tmp_path):
    dataset, _ = mixture(tmp_path, CHOICE, 0, share=0.5)
    batches = list(dataset.batches(np.random.default_rng(0), 300, 20, Sampling(1, fixed_shape=True), CHOICE))
    ids = np.array([batch.rl2[1::2, 0] for batch in batches]).astype(int)
    assert ids.shape == (300, 20) and set(ids.flat) == {*range(8), *range(12, 20)}
    assert ((ids < 6).sum(1) == 6).all() and ((ids >= 8).sum(1) == 7).all()
    assert np.array_equal([batch.fresh for batch in batches], ids >= 8)


@pytest.mark.parametrize("base", [Given, ReplayBuffer])
def test_an_overridden_sample_is_used_even_inside_a_mixture(tmp_path, base):
    class FirstSteps(base):
        def sample(self, *arguments):
            return [Window(t, 0, 1) for t, *_ in super().sample(*arguments)]

    dataset = MixtureOfDatasets([FirstSteps(episodes()) if base is Given else FirstSteps()])
    dataset.open(storage(tmp_path))
    dataset.add(episodes())
    for batch in dataset.batches(np.random.default_rng(0), 5, 4, Sampling(2, fixed_shape=True), CHOICE):
        assert batch.time.tolist() == [0, 1, 1] * 4
        assert batch.fresh.tolist() == [base is ReplayBuffer, False] * 4


def test_an_empty_dataset_says_so(tmp_path):
    dataset = MixtureOfDatasets()
    dataset.open(storage(tmp_path))
    with pytest.raises(UserError, match="nothing to draw"):
        next(dataset.batches(np.random.default_rng(0), 5, 4, Sampling(2), CHOICE))


@pytest.mark.parametrize("side", [8, 64])
def test_memory_does_not_grow_with_the_number_of_batches(tmp_path, side):
    spaces = Spaces(Box(0, 255, (side, side, 3), np.uint8), Discrete(3))
    frames = np.zeros((41, side, side, 3), np.uint8)
    dataset = Given([Trajectory.from_arrays(frames, np.zeros(40, int), np.zeros(40))])
    dataset.open(storage(tmp_path, spaces))
    tracemalloc.start()
    batches = dataset.batches(np.random.default_rng(0), 100, 16, Sampling(30, "both", fixed_shape=True), spaces)
    count = sum(1 for _ in batches)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100 and peak < 10e6 + 3 * 16 * frames.nbytes
