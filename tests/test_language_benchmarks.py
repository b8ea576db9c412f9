"""The language agent's benchmarks change the weights as they say. Nothing here is timed."""

import pytest
import torch
from toy_runs import FARM

from ginrl.experiments import train
from ginrl.experiments.loading.acting import load_learner

pytest.importorskip("peft", reason="needs the language extra")

from benchmarks.robustness import CHANGES, channel_noise, merged_weights, quantised, scores, weight_noise  # noqa: E402


def test_quantising_rounds_each_output_on_its_own_scale():
    weight = torch.tensor([[3.0, -1.4, 0.4], [0.3, 0.16, -0.3], [0.0, 0.0, 0.0]])
    torch.testing.assert_close(quantised(3, "", weight), torch.tensor([[3.0, -1, 0], [0.3, 0.2, -0.3], [0, 0, 0]]))


def test_weight_noise_is_a_share_of_the_matrix_s_root_mean_square():
    torch.manual_seed(0)
    weight = torch.tensor([1.0, -7.0]).repeat(100, 100)  # its root mean square is 5
    noise = weight_noise(0.1, "", weight) - weight
    assert [noise[:, column::2].std() for column in (0, 1)] == pytest.approx([0.5, 0.5], rel=0.03)


def test_robustness_scores_the_trained_model_and_its_channel_noise_is_that_of_training(tmp_path):
    summary = train(FARM, ["clone/Experiment.train_batches_per_epoch = 20", "gigpo/Experiment.epochs = 1"], tmp_path)
    found = scores(str(tmp_path), 1, "mean_return")
    assert found.keys() == CHANGES.keys()
    assert found["as trained"] == summary["phases"]["gigpo"]["heldout"]["mean_return"]

    agent, row = load_learner(tmp_path)[0], ([[5, 6, 1]], [[3, 8, 4]], 1.0)
    torch.manual_seed(0)
    with agent.network.perturbed([1 + 0.5 * torch.randn(48) for _ in range(2)]):
        expected = agent.network(*row).distributions
    torch.manual_seed(0)
    weights = merged_weights(agent)
    for name, weight in weights.items():
        weight.data = channel_noise(0.5, name, weight.data)
    assert len(weights) == 2 * 7
    torch.testing.assert_close(agent.network(*row).distributions, expected, rtol=1e-4, atol=1e-4)
