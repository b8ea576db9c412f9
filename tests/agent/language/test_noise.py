import pytest
import torch

from ginrl.agent.language import ChannelNoise
from ginrl.agent.language.noise import allocate

EXAMPLE = torch.tensor([[0.02, 0.1, 1, 2.88]])


def close(found, expected, atol=1e-4):
    torch.testing.assert_close(found, torch.as_tensor(expected, dtype=found.dtype), atol=atol, rtol=0)


def test_the_worked_example():
    noise = ChannelNoise(1, 4, alpha=1.0)
    assert noise.std == pytest.approx(0.01)
    for _ in range(9):
        noise.update(7 * EXAMPLE, torch.tensor(0.64))
    close(noise.variance, [[2.75, 0.75, 0.25, 0.25]])
    assert noise.std == pytest.approx(0.064)
    unit = ChannelNoise(1, 4, sigma=1.0, warmup_steps=0)
    unit.steps.fill_(9)
    close((noise.gains(0) - 1) / (unit.gains(0) - 1), [[0.1061, 0.0554, 0.032, 0.032]])


def test_gains_are_normal_around_one():
    gains = ChannelNoise(10, 10_000, warmup_steps=0).gains(0)
    assert (gains.mean(), gains.std()) == pytest.approx((1, 0.2), abs=3e-3)
    assert ((gains - 1).abs() > 0.4).float().mean() == pytest.approx(0.0455, abs=3e-3)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 1.0, 50.0])
def test_variances_keep_their_bounds_their_mean_and_their_order(alpha):
    sensitivity = torch.rand(3, 200, generator=torch.Generator().manual_seed(0)).sort().values ** 8
    sensitivity[2] = 0
    variance = allocate(sensitivity, alpha, 0.01, 0.25, 4.0)
    close(variance.mean(1), [1] * 3, atol=1e-6)
    assert variance.min() >= 0.25 and variance.max() <= 4 and (variance.diff() <= 0).all()
    assert (variance[2] == 1).all() and (variance == 1).all() == (alpha == 0)


def test_the_first_sensitivity_starts_the_average_and_an_empty_layer_leaves_it():
    noise = ChannelNoise(2, 2)
    noise.update(torch.tensor([[1.0, 3], [0, 0]]), torch.tensor(1.0))
    noise.update(torch.tensor([[0.0, 0], [8, 0]]), torch.tensor(1.0))
    close(noise.sensitivity, [[0.5, 1.5], [2, 0]])
    noise.update(torch.tensor([[4.0, 0], [5, 5]]), torch.tensor(1.0))
    close(noise.sensitivity, [[0.65, 1.35], [1.9, 0.1]])


@pytest.mark.parametrize(
    "settings, norm, std",
    [({}, 9.0, 0.4), ({}, 0.0, 0.0), ({"fixed_scale": 3.0}, 0.0, 0.6)],
)
def test_the_global_scale(settings, norm, std):
    noise = ChannelNoise(1, 4, warmup_steps=0, **settings)
    noise.update(EXAMPLE, torch.tensor(norm))
    assert noise.std == pytest.approx(std)


def test_gains_change_with_the_step_and_the_seed_only():
    noise = ChannelNoise(2, 8, warmup_steps=0)
    first = noise.gains(0)
    assert first.equal(noise.gains(0)) and not first.equal(noise.gains(1))
    noise.update(torch.full((2, 8), torch.inf), torch.tensor(torch.nan))  # an overflow is not taken in
    assert noise.std == pytest.approx(0.2) and not noise.sensitivity.any() and not first.equal(noise.gains(0))
