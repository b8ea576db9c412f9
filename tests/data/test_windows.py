from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import Batch, Sampling
from ginrl.data.sampling import Sampler, apportion

from .builders import any_spaces, episode_lengths, episodes, seeded, seeds


def sampler(trajectories):
    return Sampler([len(t) for t in trajectories], trajectories.__getitem__)


@seeded(60)
@given(st.integers(1, 8), st.integers(1, 8), st.sampled_from(["none", "left", "right", "both"]))
def test_every_allowed_window_is_drawn_and_no_other(steps, size, overhang):
    allowed = set()
    for start in range(-size, steps + 1):
        covered = [i for i in range(start, start + size) if 0 <= i < steps]
        over_left, over_right = start < 0, start > 0 and start + size > steps
        if covered and (not over_left or overhang in "left both") and (not over_right or overhang in "right both"):
            allowed.add((covered[0], covered[-1] + 1))
    windows = sampler(episodes([steps])).sample(np.random.default_rng(0), 400, Sampling(size, overhang))
    assert {(start, stop) for _, start, stop in windows} == allowed


@pytest.mark.parametrize(("by_length", "share"), [(False, 0.5), (True, 0.1)])
def test_trajectories_are_drawn_alike_or_by_length(by_length, share):
    windows = sampler(episodes([1, 9])).sample(np.random.default_rng(0), 4000, Sampling(2, by_length=by_length))
    assert Counter(len(w.trajectory) for w in windows)[1] / 4000 == pytest.approx(share, abs=0.02)


@seeded(60)
@given(st.integers(0, 99), st.lists(st.integers(0, 9), min_size=1, max_size=5).filter(any), seeds)
def test_shares_are_as_exact_as_rounding_allows(count, weights, seed):
    shares = apportion(np.random.default_rng(seed), count, np.array(weights) / 10)
    assert sum(shares) == count
    assert all(abs(n * sum(weights) - count * w) < sum(weights) for n, w in zip(shares, weights, strict=True))


def test_a_share_below_one_window_is_still_served():
    rng = np.random.default_rng(0)
    assert np.mean([apportion(rng, 4, [0.05, 0.95])[0] for _ in range(2000)]) == pytest.approx(0.2, abs=0.03)


@seeded(60)
@given(any_spaces, episode_lengths, seeds)
def test_pack_equals_a_loop_over_steps(spaces, lengths, seed):
    rng, trajectories = np.random.default_rng(seed), episodes(lengths, spaces, seed)
    trajectories[0].action_known = rng.random(lengths[0]) < 0.5
    trajectories[-1].first_step, trajectories[-1].first_rl2 = 7, rng.random(spaces.rl2_width, np.float32)
    windows = sampler(trajectories).sample(rng, 5, Sampling(4, "both"))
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
                step += 1
            row += 1
    assert (len(batch.rl2), len(batch.rows), batch.known_count) == (row, step, batch.known.sum())
    assert batch.lengths == tuple(stop - start + 1 for _, start, stop in windows)
