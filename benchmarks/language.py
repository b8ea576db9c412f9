"""One GiGPO step of SmolLM2, against the released commit: `python -m benchmarks.language --help`."""

import tempfile
import time
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import click
import gin
import numpy as np
import torch
from safetensors.torch import load_file, save_file

from ginrl.data import Trajectory
from ginrl.data.text import as_text
from ginrl.envs.scenarios import FixedScenarios, Scenario
from ginrl.experiments.engine import Engine
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.folder import RunFolder
from ginrl.experiments.request import Request
from ginrl.experiments.weights import load_weights

from .released import versions

FILES = ("models/smollm.gin", "webshop_smollm.gin")
# What the release cannot read. It keeps its defaults for these.
NEW = ("include 'models/", "PretrainedModel.dtype", "Experiment.mixed_precision", "LanguageAgent.generation_batch_size")
NEW += ("LanguageAgent.prefill_tokens", "LanguageAgent.stop_at_closing_tag")
# Both run in float32, and with the noise and the entropy bonus of `webshop_qwen`, so that no turn can be left out.
WHOLE_METHOD = ["Experiment.mixed_precision = 'no'", "LanguageAgent.noise_type = @ChannelNoise"]
WHOLE_METHOD += ["GiGPO.entropy_coeff = 0.001"]
# Its advantages and groups too. Larger groups would repeat more turns, which flatters the current version.
WHOLE_METHOD += ["GiGPO.normalization = 'mean_norm'", "gigpo/Experiment.group_size = 8"]

Episode = dict[str, Any]  # a Trajectory as JSON


class Step:
    """The parts of the phase 'gigpo', with a checkpoint's weights."""

    def __init__(self, config: str, bindings: list[str], weights: str) -> None:
        with Request([config], bindings).load().active(), gin.config_scope(["gigpo"]):
            self.experiment = experiment_of("gigpo")
            self.spaces = self.experiment.find_spaces()
            engine = Engine()
            self.learner = self.experiment.make_learner(self.spaces, engine)
            self.optim = self.experiment.make_optim(self.learner, engine)
        load_weights(self.learner, load_file(weights), weights)
        self.learner.begin_epoch(0, np.random.default_rng(0))
        self._collect([0], steps=1)  # so that the weights are in memory before any timing

    def _collect(self, goals: list[int], steps: int | None = None) -> Any:
        with self.experiment.collector("train", self.spaces, (), piece_length=lambda: np.inf) as collector:
            return collector.run(self.learner.policy(True), FixedScenarios(map(Scenario, goals)), steps)

    def play(self, goals: int) -> tuple[float, list[Episode]]:
        """Returns the CPU seconds that a group of episodes of each goal takes, and the episodes."""
        started = time.process_time()
        rollout = self._collect([goal for goal in range(goals) for _ in range(self.experiment.group_size)])
        seconds = time.process_time() - started
        # A purchase is paid by its score. Paid for success alone, a brief clone would have no advantages to learn from.
        for trajectory, episode in zip(rollout.trajectories, rollout.episodes, strict=True):
            trajectory.rewards[-1] = 10 * self.experiment.require_task("score in").metrics(episode)["score"]
        return seconds, [_to_json(each) for each in rollout.trajectories]

    def learn(self, episodes: list[Episode], gradients_file: str) -> list[float]:
        """Returns the CPU seconds of the update and of the noise's pass, and saves the gradient of each."""
        gradients = []
        times = [time.process_time()]
        compute_gradient = self.optim.gradient

        def record_gradient(losses: Iterable[Any]) -> None:
            compute_gradient(losses)
            parts = [p.grad.flatten() for p in self.learner.parameters() if p.grad is not None]
            if not parts:
                raise click.ClickException("No turn has an advantage. Use more --goals, or a run that cloned longer.")
            gradients.append(torch.cat(parts))
            times.append(time.process_time())

        self.optim.gradient = record_gradient
        list(self.learner.learn([_from_json(each) for each in episodes], self.optim))
        update, noise = gradients
        sensitivity = self.learner.state_dict()["noise.sensitivity"]
        save_file({"update's gradient": update, "noise's gradient": noise, "sensitivity": sensitivity}, gradients_file)
        return [times[1] - times[0], time.process_time() - times[1]]


def _to_json(trajectory: Trajectory) -> Episode:
    return {
        "observations": {key: texts.tolist() for key, texts in trajectory.observations.items()},
        "actions": trajectory.actions.tolist(),
        "rewards": trajectory.rewards.tolist(),
        "extras": {name: (values.tolist(), values.dtype.name) for name, values in trajectory.extras.items()},
        "ends": {"terminated": bool(trajectory.terminated), "truncated": bool(trajectory.truncated)},
        "scenario": trajectory.scenario,
    }


def _from_json(episode: Episode) -> Trajectory:
    return Trajectory(
        {key: as_text(texts) for key, texts in episode["observations"].items()},
        as_text(episode["actions"]),
        np.array(episode["rewards"], np.float32),
        scenario=episode["scenario"],
        extras={name: np.array(values, dtype) for name, (values, dtype) in episode["extras"].items()},
        **episode["ends"],
    )


def measure(
    config: str, bindings: list[str], weights: str, goals: int, episodes: list[Episode] | None, gradients_file: str
) -> tuple[list[float], list[Episode]]:
    """Plays the goals, and learns from `episodes`, or with None from its own. Returns the times, and the episodes."""
    step = Step(config, bindings, weights)
    play_seconds, played = step.play(goals)
    return [play_seconds, *step.learn(episodes or played, gradients_file)], played


def compare(weights: Path, goals: int, sensitivity: bool) -> tuple[dict[str, list[float]], dict[str, float]]:
    """Returns each version's times, and how far its gradients differ, relative to their norms."""
    shipped = resources.files("ginrl.gin_configs")
    lines = [line for name in FILES for line in (shipped / name).read_text().splitlines() if not line.startswith(NEW)]
    bindings = [*WHOLE_METHOD, f"ChannelNoise.measure_sensitivity = {sensitivity}"]
    arguments = (str(weights.resolve()), goals)
    with tempfile.TemporaryDirectory() as scratch:
        config, theirs, ours = (f"{scratch}/{name}" for name in ("released.gin", "released", "current"))
        Path(config).write_text("\n".join(lines))
        released, episodes = versions()["released"].call(measure, config, WHOLE_METHOD, *arguments, None, theirs)
        current, _ = versions()["current"].call(measure, "webshop_smollm", bindings, *arguments, episodes, ours)
        expected, found = load_file(theirs), load_file(ours)
        if not sensitivity:
            del expected["sensitivity"]
        errors = {name: float((found[name] - value).norm() / value.norm()) for name, value in expected.items()}
    turns = sum(len(episode["rewards"]) for episode in episodes)
    click.echo(f"{turns} turns, and the returns {[round(episode['rewards'][-1], 1) for episode in episodes]}")
    return {"released": released, "current": current}, errors


@click.command()
@click.argument("run", type=click.Path(exists=True, file_okay=False))
@click.option("--goals", type=click.IntRange(1), default=4, show_default=True)
@click.option("--sensitivity", is_flag=True, help="Measure each channel's too, as a ChannelNoise.alpha above 0 needs.")
def main(run: str, goals: int, sensitivity: bool) -> None:
    """Times one step from the cloned weights of RUN, a run of webshop_smollm, on one thread.

    Each version plays the same goals. Both then learn from the released one's episodes, so their gradients must agree.
    """
    seconds, errors = compare(RunFolder(run).find("clone")[1].path / "weights.safetensors", goals, sensitivity)
    click.echo("\n| CPU seconds | rollouts | update | the noise's pass | step |\n|---|---|---|---|---|")
    rows = {name: np.array([*parts, sum(parts)]) for name, parts in seconds.items()}
    for name, row in (rows | {"current / released": rows["current"] / rows["released"]}).items():
        click.echo(f"| {name} | {' | '.join(f'{value:.3g}' for value in row)} |")
    click.echo()
    for name, error in errors.items():
        click.echo(f"The {name} differs by {error:.1e} of its norm.")


if __name__ == "__main__":
    from benchmarks import language  # the subprocesses find `measure` by its module's name, which cannot be __main__

    language.main()
