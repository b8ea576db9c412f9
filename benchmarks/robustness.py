"""Scores language agents under perturbed and quantised weights: `python -m benchmarks.robustness --help`."""

from collections.abc import Callable
from functools import partial

import click
import numpy as np
import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

from ginrl.agent.language import LanguageAgent
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.loading.acting import load_learner
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.rollout.evaluation import scenarios_to_score, summarize
from ginrl.experiments.storage.folder import RunFolder

from .table import print_table

Change = Callable[[str, Tensor], Tensor]  # takes a linear layer's name and its weight (outputs, inputs)


def unchanged(name: str, weight: Tensor) -> Tensor:
    return weight


def channel_noise(std: float, name: str, weight: Tensor) -> Tensor:
    """Multiplies each feed-forward channel by a random gain, as the noise in training does."""
    return weight * (1 + std * torch.randn(weight.shape[1])) if name.endswith("down_proj") else weight


def weight_noise(share: float, name: str, weight: Tensor) -> Tensor:
    """Adds Gaussian noise whose standard deviation is that share of the matrix's root mean square."""
    return weight + share * weight.square().mean().sqrt() * torch.randn_like(weight)


def quantised(bits: int, name: str, weight: Tensor) -> Tensor:
    """Rounds to the nearest signed integer of that many bits, with a scale for each output."""
    scales = (weight.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)).clamp(min=1e-12)
    return (weight / scales).round() * scales


# Each with whether it is random.
CHANGES: dict[str, tuple[Change, bool]] = {
    "as trained": (unchanged, False),
    **{f"channel noise {std}": (partial(channel_noise, std), True) for std in (0.2, 0.4)},
    **{f"weight noise {share}": (partial(weight_noise, share), True) for share in (0.1, 0.2)},
    **{f"{bits} bits": (partial(quantised, bits), False) for bits in (4, 3)},
}


def merged_weights(agent: LanguageAgent) -> dict[str, Tensor]:
    """Merges the adapter into the model, and returns the weights of its linear layers, but for the output's."""
    layers = agent.network.model.base_model
    for module in layers.modules():
        if isinstance(module, LoraLayer):
            module.merge()
    linear = {name: module for name, module in layers.named_modules() if isinstance(module, nn.Linear)}
    return {name.removesuffix(".base_layer"): module.weight for name, module in linear.items() if "lora_" not in name}


@torch.no_grad()
def scores(run: str, draws: int, metric: str) -> dict[str, float]:
    """Returns the greedy heldout score of the run's selected checkpoint under each change."""
    agent, spaces = load_learner(run)
    if not isinstance(agent, LanguageAgent):
        raise click.UsageError(f"{run} is not a run of a LanguageAgent.")
    weights = merged_weights(agent)
    trained = {name: weight.clone() for name, weight in weights.items()}
    folder = RunFolder(run)
    with ConfigRequest(bindings=["Experiment.env_mode = 'sync'"]).load(folder).active():
        experiment = experiment_of(folder.find()[0])
        task = experiment.require_task("score in")
        scenarios = scenarios_to_score(task, "heldout", experiment.heldout_episodes)
        with experiment.collector("heldout", spaces, ()) as collector:

            def score(change: Change, draw: int) -> float:
                torch.manual_seed(draw)  # every run meets the same noise
                for name, weight in weights.items():
                    weight.copy_(change(name, trained[name]))
                played = collector.run(agent.policy(explore=False), FixedScenarios(scenarios), greedy=True)
                return summarize(task, played.episodes)[metric]

            return {
                name: float(np.mean([score(change, draw) for draw in range(draws if is_random else 1)]))
                for name, (change, is_random) in CHANGES.items()
            }


@click.command()
@click.argument("runs", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False))
@click.option("--draws", type=click.IntRange(1), default=4, show_default=True, help="Of each kind of noise.")
@click.option("--metric", default="mean_success", show_default=True)
def main(runs: tuple[str, ...], draws: int, metric: str) -> None:
    """Prints each run's heldout score, with its adapter merged into the model and the linear layers then changed."""
    torch.set_num_threads(1)
    print_table(metric, ((run, scores(run, draws, metric)) for run in runs))


if __name__ == "__main__":
    main()
