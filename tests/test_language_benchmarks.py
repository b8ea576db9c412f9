"""The language agent's benchmarks still run, and change the weights as they say. Nothing here is timed."""

import json

import pytest
import torch
from safetensors.torch import load_file
from toy_runs import FARM

from benchmarks.language import WHOLE_METHOD, Step
from ginrl.experiments import train
from ginrl.experiments.loading.acting import load_learner

pytest.importorskip("peft", reason="needs the language extra")

from benchmarks.robustness import CHANGES, channel_noise, merged_weights, quantised, scores  # noqa: E402


def test_a_step_is_played_and_then_learnt_from_its_episodes_as_json(tmp_path):
    untrained = [
        "clone/Experiment.epochs = 0",
        "Experiment:\n dev_episodes = 1\n score_heldout = False\n parallel_actors = 1",
    ]
    train("webshop_tiny", [*untrained, "gigpo/Experiment.epochs = 0"], tmp_path)
    weights = str(tmp_path / "gigpo/checkpoints/epoch-000000/weights.safetensors")
    step = Step("webshop_tiny", [*WHOLE_METHOD, "Experiment.parallel_actors = 8"], weights)
    episodes = json.loads(json.dumps(step.play(goals=1)[1]))
    episodes[0]["rewards"][-1] = 10.0
    seconds = step.learn(episodes, str(tmp_path / "gradients"))
    assert len(episodes) == 8 and len(seconds) == 2
    assert all(value.any() for value in load_file(tmp_path / "gradients").values())


def test_quantising_rounds_each_output_on_its_own_scale():
    weight = torch.tensor([[3.0, -1.4, 0.4], [0.3, 0.16, -0.3], [0.0, 0.0, 0.0]])
    torch.testing.assert_close(quantised(3, "", weight), torch.tensor([[3.0, -1, 0], [0.3, 0.2, -0.3], [0, 0, 0]]))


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
