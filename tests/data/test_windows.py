from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import Batch, Sampling, UserError, Window
from ginrl.data.datasets.sampling import apportion

from .builders import CHOICE, any_spaces, episode_lengths, episodes, holding, seeded, seeds


@seeded(60)
@given(st.integers(1, 8), st.integers(1, 8), st.sampled_from(["none", "left", "right", "both"]))
def test_every_allowed_window_is_drawn_and_no_other(steps, size, overhang):
    allowed = set()
    for start in range(-size, steps + 1):
        covered = [i for i in range(start, start + size) if 0 <= i < steps]
        over_left, over_right = start < 0, start > 0 and start + size > steps
        if covered and (not over_left or overhang in "left both") and (not over_right or overhang in "right both"):
            allowed.add((covered[0], covered[-1] + 1))
    windows = holding(episodes([steps])).sample(np.random.default_rng(0), 400, Sampling(size, overhang))
    assert {(start, stop) for _, start, stop in windows} == allowed


@pytest.mark.parametrize(("by_length", "share"), [(False, 0.5), (True, 0.1)])
def test_trajectories_are_drawn_alike_or_by_length(by_length, share):
    windows = holding(episodes([1, 9])).sample(np.random.default_rng(0), 4000, Sampling(2, by_length=by_length))
    assert Counter(len(w.trajectory) for w in windows)[1] / 4000 == pytest.approx(share, abs=0.02)


@seeded(60)
@given(st.integers(0, 99), st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any), seeds)
def test_shares_are_as_exact_as_rounding_allows(count, weights, seed):
    shares = apportion(np.random.default_rng(seed), np.array([count]), np.array(weights) / 10)[:, 0]
    assert sum(shares) == count
    assert all(abs(n * sum(weights) - count * w) < sum(weights) for n, w in zip(shares, weights, strict=True))


def test_a_share_below_one_window_is_still_served():
    rng = np.random.default_rng(0)
    assert apportion(rng, np.full(2000, 4), [0.05, 0.95])[0].mean() == pytest.approx(0.2, abs=0.03)


@seeded(60)
@given(any_spaces, episode_lengths, seeds)
def test_pack_equals_a_loop_over_steps(spaces, lengths, seed):
    rng, trajectories = np.random.default_rng(seed), episodes(lengths, spaces, seed)
    trajectories[0].action_known = rng.random(lengths[0]) < 0.5
    trajectories[-1].first_step, trajectories[-1].first_rl2 = 7, rng.random(spaces.rl2_width, np.float32)
    windows = holding(trajectories, spaces).sample(rng, 5, Sampling(4, "both"))
    batch = Batch.pack(windows, spaces)

    row = step = 0
    for t, start, stop in windows:
        known = np.ones(len(t), bool) if t.action_known is None else t.action_known
        encoded = spaces.actions.encode(t.actions) * known[:, None]
        for i in range(start, stop + 1):
            opening = np.zeros(spaces.rl2_width) if t.first_rl2 is None else t.first_rl2
            assert np.array_equal(batch.rl2[row], [t.rewards[i - 1], *encoded[i - 1]] if i else opening)
            assert all(np.array_equal(batch.observations[key][row], rows[i]) for key, rows in t.observations.items())
            assert batch.time[row] == t.first_step + i
            if i < stop:
                assert np.array_equal(batch.actions[step], encoded[i])
                assert (batch.rows[step], batch.rewards[step], batch.known[step]) == (row, t.rewards[i], known[i])
                assert (batch.terminated[step], batch.remaining[step]) == (t.terminated and i == len(t) - 1, stop - i)
                assert batch.truncated[step] == (t.truncated and not t.terminated and i == len(t) - 1)
                step += 1
            row += 1
    assert (len(batch.rl2), len(batch.rows), batch.known_count) == (row, step, batch.known.sum())
    assert batch.lengths == tuple(stop - start + 1 for _, start, stop in windows)


def test_padding_repeats_the_last_row_and_adds_steps_that_count_for_nothing():
    short, full = episodes([2, 4])
    short.extras, short.fresh = {"x": np.array([5, 6])}, True
    batch = Batch.pack([Window(short, 0, 2), Window(full, 0, 4)], CHOICE, pad_to=4)
    plain = Batch.pack([Window(short, 0, 2), Window(full, 0, 4)], CHOICE)
    rows = [0, 1, 2, 2, 2, 3, 4, 5, 6, 7]
    assert np.array_equal(batch.observations["observation"], plain.observations["observation"][rows])
    assert np.array_equal(batch.rl2, plain.rl2[rows]) and np.array_equal(batch.time, plain.time[rows])
    assert (batch.lengths, batch.known_count, batch.rows.tolist()) == ((5, 5), 6, [0, 1, 2, 3, 5, 6, 7, 8])
    assert batch.known.tolist() == [1, 1, 0, 0, 1, 1, 1, 1]
    assert batch.terminated.tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    assert batch.fresh.tolist() == [1, 1, 0, 0, 0, 0, 0, 0]
    assert batch.remaining.tolist() == [2, 1, 1, 1, 4, 3, 2, 1]
    assert batch.rewards.tolist() == [*short.rewards, 0, 0, *full.rewards]
    assert np.array_equal(batch.actions[batch.known], plain.actions) and not batch.actions[~batch.known].any()
    np.testing.assert_array_equal(batch.extras["x"], [5, 6, 0, 0] + [np.nan] * 4)
    with pytest.raises(UserError, match="4 steps cannot be padded to 3"):
        Batch.pack([Window(full, 0, 4)], CHOICE, pad_to=3)


def test_a_batch_names_each_windows_task_and_takes_weighted_costs_off_its_rewards():
    a, b = episodes([2, 2])
    a.task, a.extras = "lift", {"cost": np.array([1, 2]), "cost_weight": np.full(2, 0.5)}
    batch = Batch.pack([Window(b, 0, 1), Window(a, 1, 2)], CHOICE)
    assert batch.tasks == (None, "lift") and [part.tasks for part in batch.split(1)] == [(None,), ("lift",)]
    assert batch.rewards.tolist() == [b.rewards[0], a.rewards[1] - 1] and batch.rl2[3, 0] == a.rewards[1]


def test_a_batch_carries_the_extras_that_can_be_joined():
    a, b = episodes([3, 2])
    a.extras = {
        "goal": np.arange(6, dtype=np.int8).reshape(3, 2),
        "ragged": np.ones((3, 2)),
        "note": np.array([*"abc"]),
    }
    b.extras = {"goal": np.full((2, 2), 9), "ragged": np.ones((2, 3)), "note": np.array([*"de"])}
    extras = Batch.pack([Window(a, 1, 3), Window(b, 0, 1)], CHOICE).map(np.ndarray.tolist).extras
    assert extras == {"goal": [[2, 3], [4, 5], [9, 9]]}
