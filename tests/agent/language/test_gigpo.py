import numpy as np
import pytest
import torch

from ginrl.agent.language import GiGPO
from ginrl.agent.language.gigpo import Turns, entropy, kl_estimate


def episode(pages, reward, invalid=(), goal=0):
    rewards = np.float32([0] * (len(pages) - 1) + [reward])
    return Turns(goal, list(pages), rewards, np.isin(np.arange(len(pages)), invalid))


EXAMPLE = [episode("SPI", 10), episode("SPPI", 10, invalid=[1]), episode("SPJ", 0)]
WORKED = {
    "mean_norm": [6.1688, 5.5287, 3.01, 5.7175, 4.8538, 5.5287, 3.01, -12.8562, -13.9713, -6.99],
    "mean_std_norm": [1.2452, 1.1643, 0.6240, 1.1564, 1.0202, 1.1643, 0.6240, -2.6027, -2.9466, -1.4491],
}


@pytest.mark.parametrize("normalization", WORKED)
def test_the_worked_example_whatever_other_goals_see(normalization):
    others = [episode("SP", 10, goal=1), episode("SPJJ", 0, goal=1)]
    advantages = GiGPO(normalization=normalization).advantages([*EXAMPLE, *others])
    np.testing.assert_allclose(advantages[:10], WORKED[normalization], atol=1e-4)


def test_without_the_step_term_it_is_grpo():
    expected = np.array([10, 10, 10, 10, 9.9, 10, 10, 0, 0, 0]) - 6.99
    np.testing.assert_allclose(GiGPO(step_weight=0).advantages(EXAMPLE), expected, atol=1e-6)


@pytest.mark.parametrize("normalization", WORKED)
@pytest.mark.parametrize("reward, invalid", [(0, []), (10, []), (0.3, [0, 1, 2])])
def test_a_group_with_equal_rewards_has_exactly_no_advantage(normalization, reward, invalid):
    assert not GiGPO(normalization=normalization).advantages([episode("SPI", reward, invalid)] * 7).any()


@pytest.mark.parametrize("normalization", WORKED)
def test_a_goal_with_one_row_keeps_its_return(normalization):
    assert GiGPO(normalization=normalization).advantages([episode("S", 10, [0])]) == pytest.approx([9.9], rel=1e-5)


@pytest.mark.parametrize(
    "ratio, advantage, loss, moves",
    [
        (1.25, 2, -2.5, True),
        (1.5, 2, -2.6, False),  # the upper clip
        (0.5, 2, -1.0, True),
        (0.5, -2, 1.8, False),  # the lower clip
        (2.0, -2, 4.0, True),
        (5.0, -2, 6.0, False),  # the dual clip
        (1e300, -2, 6.0, False),
    ],
)
def test_the_clips_by_hand(ratio, advantage, loss, moves):
    log_ratio = torch.tensor([np.log(ratio)], dtype=torch.float32, requires_grad=True)
    found = GiGPO(clip_low=0.1, clip_high=0.3).surrogate(log_ratio, torch.tensor([float(advantage)]))
    found.backward()
    assert (found.item(), log_ratio.grad.item()) == pytest.approx((loss, loss * moves))


def test_entropy_and_kl_agree_with_torch():
    torch.manual_seed(0)
    p, q = (torch.distributions.Categorical(logits=torch.randn(5)) for _ in range(2))
    torch.testing.assert_close(entropy(p.logits), p.entropy())
    torch.testing.assert_close(p.probs @ kl_estimate(p.logits, q.logits), torch.distributions.kl_divergence(p, q))
    assert entropy(torch.tensor([0.0, -torch.inf])) == 0
