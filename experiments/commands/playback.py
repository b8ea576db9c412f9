"""`ginrl evaluate` and `ginrl collect`: play a stored run or a script, to score it or to record a dataset."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import gin
import numpy as np
from tqdm import tqdm

from ...agent.learner import Decision, Learner, Policy
from ...agent.policy import RandomPolicy
from ...data import Spaces, Timesteps, UserError, save_trajectory
from ...data.actions import ActionCodec
from ...data.dataset import Split
from ...data.readers.paths import UNFINISHED
from ...envs.pool import WorkerBinding
from ...envs.scenarios import FixedScenarios
from ..experiment import Experiment
from ..loading.acting import TrainedPolicy
from ..loading.opponents import load_opponent
from ..loading.request import ConfigRequest, PathLike
from ..metrics.normalized import normalized_scores
from ..rollout.camera import draw_without_display
from ..rollout.evaluation import first_scenarios, score_policy, summarize
from ..rollout.recording import Rollout
from ..run import started
from ..runtime.console import messages
from ..runtime.distributed import DistributedRuntime
from ..runtime.files import writing
from ..storage.folder import RunFolder
from ..storage.weights import load_weights, network_shapes, same_units
from .video import record_video

# Numbers. Up to here a network's step costs about the same for many environments as for a few, and many open
# episodes fit in memory.
SMALL_OBSERVATION = 1000


@dataclass
class Rescaled:
    """Wraps a policy for an environment whose Box has other bounds, so that it acts in the units that it learnt."""

    policy: Policy
    trained: ActionCodec
    actual: ActionCodec

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        rl2 = steps.rl2.copy()
        later = steps.time > 0  # a first step has no previous action
        rl2[later, 1:] = self.trained.encode(self.actual.decode(rl2[later, 1:]))
        decision = self.policy.act(slots, replace(steps, rl2=rl2), greedy)
        return replace(decision, actions=self.actual.encode(self.trained.decode(decision.actions)))


@dataclass
class Player:
    """An environment's settings, and the stored learner that plays in it, unless a script or chance does."""

    experiment: Experiment
    runtime: DistributedRuntime
    spaces: Spaces
    bindings: list[WorkerBinding]
    seed: int
    learner: Learner | None = None
    checkpoint: str | None = None  # its path within the run
    trained: Spaces | None = None  # the spaces that the learner was trained on

    def policy(self, slots: int, seed: int) -> Policy:
        if self.learner is None or self.trained is None:
            return RandomPolicy(self.spaces, seed)
        policy = self.learner.policy(False, slots, seed)
        if same_units(self.trained, self.spaces):
            return policy
        return Rescaled(policy, self.trained.actions, self.spaces.actions)

    def single_policy(self, agent: str | None) -> TrainedPolicy:
        """The policy for that agent in a single environment: an opponent's, or the player's own."""
        run = self.experiment.require_task("play in").opponents().get(agent or "")
        return TrainedPolicy(load_opponent(run, self.spaces, 1)(0) if run else self.policy(1, 0), self.spaces)


@contextmanager
def _stored_player(run: PathLike, request: ConfigRequest, wanted: str | None) -> Iterator[Player]:
    """Loads a run's checkpoint, with the run's config in force."""
    folder = RunFolder(run)
    phase, checkpoint = folder.find(wanted)
    config = request.load(folder)
    with messages(), started(config) as (settings, runtime), gin.config_scope([phase]):
        experiment = Experiment(script=None)
        experiment.require_task("play this run in")
        spaces = experiment.find_spaces()
        trained = Spaces.from_json(checkpoint.state["spaces"])
        if network_shapes(spaces) != network_shapes(trained):
            raise UserError(f"The environment has {spaces}, but the run {folder.path} was trained on {trained}.")
        learner = experiment.make_learner(spaces, runtime)
        load_weights(learner, checkpoint.weights(), str(checkpoint.path))
        name = str(checkpoint.path.relative_to(folder.path))
        yield Player(experiment, runtime, spaces, config.for_workers(), settings.seed, learner, name, trained)


@contextmanager
def _scripted_player(request: ConfigRequest, script: str) -> Iterator[Player]:
    """Sets up the environment of a config's last phase to play by that script."""
    config = request.load()
    with messages(), started(config) as (settings, runtime), gin.config_scope([settings.phases[-1]]):
        experiment = Experiment(script=script)
        experiment.require_task("collect in")
        yield Player(experiment, runtime, experiment.find_spaces(), config.for_workers(), settings.seed)


def evaluate(
    run: PathLike,
    request: ConfigRequest,
    split: Split = "dev",
    episodes: int | None = None,
    greedy: bool = False,
    checkpoint: str | None = None,
    video: Path | None = None,
) -> dict[str, Any]:
    """Scores a run's checkpoint. It acts greedily if asked to, or as its config says. Writes nothing into the run."""
    if video:
        draw_without_display()
    with _stored_player(run, request, checkpoint) as player:
        experiment = player.experiment
        task = experiment.require_task("score in")
        greedy = greedy or experiment.greedy(training=False)
        count = episodes or (split == "dev" and experiment.dev_episodes) or experiment.heldout_episodes
        if video and experiment.env_mode == "robot":
            raise UserError("--video would open the robot a second time. Leave it out.")
        if video:
            record_video(player.single_policy, task, player.spaces, split, greedy, experiment.episode_cap(), video)
        with experiment.collector(split, player.spaces, player.bindings, load_opponent=load_opponent) as collector:
            policy = player.policy(experiment.slots(split), player.runtime.rank)
            metrics, _ = score_policy(policy, task, collector, player.runtime, split, count, greedy)
        experiment.refuse_unchosen_cap(metrics)
        references = experiment.references(RunFolder(run).record().get("reference_returns", {}))
        metrics |= normalized_scores(metrics, task, references)
        return {"checkpoint": player.checkpoint, "split": split, "greedy": greedy, **metrics}


def collect(
    run: PathLike | None, request: ConfigRequest, script: str | None, episodes: int, out: Path, greedy: bool = False
) -> dict[str, Any]:
    """Plays training scenarios with a stored run, or else with a script, and writes an .npz per episode and agent."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} exists and is not an empty folder. Give --out a new one.")
    with _scripted_player(request, script or "random") if run is None else _stored_player(run, request, None) as player:
        experiment = player.experiment
        spaces = player.spaces
        task = experiment.require_task("collect in")
        chosen = any("parallel_actors" in binding for binding in request.bindings)
        if player.learner and not chosen and sum(map(math.prod, spaces.shapes.values())) <= SMALL_OBSERVATION:
            experiment.parallel_actors = max(experiment.parallel_actors, min(experiment.actors("dev"), episodes))
        policy = player.policy(experiment.slots("train"), player.seed)
        scenarios = first_scenarios(task, "train", episodes, player.seed)
        rollout = Rollout()
        compress = experiment.save_trajs_as == "npz-compressed"
        whole_episodes = experiment.collector(
            "train", spaces, player.bindings, experiment.task_script, lambda: math.inf, load_opponent=load_opponent
        )
        with whole_episodes as collector, tqdm(total=len(scenarios), unit="episode", disable=None) as bar:
            numbers = itertools.count()

            def store(_: object) -> None:
                if not (mark := out / UNFINISHED).exists():  # first, so that no part ever looks like the whole
                    with writing(out, "collect into a new folder"):
                        out.mkdir(parents=True, exist_ok=True)
                        mark.write_text(f"`ginrl collect` has not written all of its {len(scenarios)} episodes.\n")
                while rollout.trajectories:
                    path = out / f"episode-{next(numbers):06d}.npz"
                    save_trajectory(path, rollout.trajectories.pop(0), spaces, compress)
                bar.update()

            collector.run(policy, FixedScenarios(scenarios), greedy=greedy, on_episode=store, rollout=rollout)
        (out / UNFINISHED).unlink()
        played = rollout.episodes
        return {"out": str(out), **summarize(task, played), "capped_episodes": sum(e.capped for e in played)}
