import pytest
import torch

from ginrl.agent import PopArtLayer, binary_filter, exp_filter
from ginrl.agent.offpolicy.heads.targets import reduce_critics, td_targets


@pytest.mark.parametrize(
    ("n_step", "expected"),
    [
        (1, [1 + 5, 2 + 10, 3, 4 + 20, 5 + 25]),
        (2, [1 + 1 + 5, 2 + 1.5, 3, 4 + 2.5 + 12.5, 5 + 25]),
        (9, [1 + 1 + 0.75, 2 + 1.5, 3, 4 + 2.5 + 12.5, 5 + 25]),
    ],
)
def test_a_time_limit_bootstraps_and_a_termination_does_not(n_step, expected):
    """Two windows: three steps that terminate, and two that are cut."""
    rewards, terminated = torch.arange(1.0, 6), torch.tensor([0, 0, 1, 0, 0]).bool()
    remaining, next_values = torch.tensor([3, 2, 1, 2, 1]), 10 * rewards[:, None].expand(5, 2)
    targets = td_targets(rewards, terminated, remaining, next_values, torch.tensor([0.0, 0.5]), n_step)
    assert targets.T.tolist() == [rewards.tolist(), expected]


@pytest.mark.parametrize(
    ("values", "minimum", "shares"),
    [([0, 4], True, {0: 1}), ([0, 4], False, {2: 1}), ([0, 4, 8], True, {0: 2 / 3, 4: 1 / 3})],
)
def test_distinct_critics_are_drawn_for_each_entry(values, minimum, shares):
    torch.manual_seed(0)
    reduced = reduce_critics(torch.tensor(values).float()[:, None, None].expand(-1, 2000, 2), 2, minimum)
    assert {v: (reduced == v).float().mean().item() for v in shares} == pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize(("init_nu", "sigma"), [(None, 1e-4), (100.0, 50**0.5)])
def test_popart_starts_from_the_first_batch_unless_init_nu_is_bound(init_nu, sigma):
    popart = PopArtLayer(1, init_nu=init_nu)
    popart.update(torch.tensor([[0.0], [2e-4]]))
    assert popart.sigma.item() == pytest.approx(sigma, rel=1e-3)


def test_popart_moves_its_moments_and_preserves_values():
    torch.manual_seed(0)
    popart, outputs = PopArtLayer(3, beta=0.3, init_nu=100.0), torch.randn(10, 3)
    before = popart.to_returns(popart(outputs))
    for _ in range(30):
        popart.update(200 + torch.tensor([1.0, 30, 900]) * torch.randn(4000, 3))
    torch.testing.assert_close(popart.to_returns(popart(outputs)), before, atol=2e-3, rtol=1e-4)
    torch.testing.assert_close(popart.sigma[1:], torch.tensor([30.0, 900]), atol=0, rtol=0.05)
    assert popart.mu[0].item() == pytest.approx(200, rel=0.01)


def test_popart_ignores_masked_rows_and_can_be_switched_off():
    masked, plain, off = PopArtLayer(1), PopArtLayer(1), PopArtLayer(1, enabled=False)
    masked.update(torch.tensor([[3.0], [1e6]]), torch.tensor([True, False]))
    for popart in (plain, off):
        popart.update(torch.tensor([[3.0]]))
    assert (masked.mu, masked.variance) == (plain.mu, plain.variance)
    assert off.to_returns(off(torch.tensor([7.0]))).item() == 7


def test_filters():
    adv = torch.tensor([-100.0, 0, 0.5, 9])
    assert binary_filter(adv).tolist() == [0, 0, 1, 1]
    assert exp_filter(adv, 2.0, clip_weights_high=20).tolist() == pytest.approx([1e-7, 1, torch.e, 20])
    assert exp_filter(adv, 1.0, -1, 1).tolist() == pytest.approx([1 / torch.e, 1, torch.e**0.5, torch.e])
