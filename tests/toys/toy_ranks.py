"""What each of two ranks runs: `toy_ranks.py OUT`. Each leaves what it saw in OUT/<rank>.pt."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from toy_envs import Cue
from toy_runs import COSTS, FARM, RELAY, REPLAY, SEARCH, TINY, TINY_PPO, run, run_ppo

from ginrl.agent.learner import Loss
from ginrl.agent.policy import RandomPolicy
from ginrl.data import Batch, Storage, UserError, Window
from ginrl.envs import GymTask, Scenario
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.metrics.logger import MetricsLogger
from ginrl.experiments.run import started
from ginrl.experiments.runtime.optim import Optim
from ginrl.experiments.training.phase import Phase

# One critic and no dropout, so that nothing is drawn at random.
EXACT = ["Agent.num_critics = 1", "TformerTrajEncoder.dropout_ff = 0.0", "TformerTrajEncoder.dropout_emb = 0.0"]


def learn(engine, share, folder, updates):
    """The gradient and the weights after one pass over that share of four episodes, and the weights after updates."""
    with ConfigRequest([TINY], EXACT).load().active():
        torch.manual_seed(0)
        experiment = Experiment(task=GymTask(Cue, {"lengths": (2, 3, 8, 13)}), train_batches_per_epoch=updates)
        spaces = experiment.find_spaces()
        agent = experiment.make_learner(spaces, engine)
        optim = experiment.make_optim(agent, engine)
        with experiment.collector("train", spaces, (), piece_length=lambda: 99) as collector:
            episodes = collector.run(RandomPolicy(spaces, 0), FixedScenarios(map(Scenario, range(4)))).trajectories
    batch = Batch.pack([Window(t, 0, len(t)) for t in episodes[share]], spaces).map(torch.as_tensor)
    optim.gradient([agent.loss(batch)[0]])
    seen = {"gradient": {name: p.grad.clone() for name, p in optim.parameters.items()}, "steps": len(batch.rows)}
    seen["first"] = {name: value.clone() for name, value in agent.state_dict().items()}
    experiment.data.open(Storage(spaces, folder / "buffer", folder / "scratch", writes=False))
    agent.begin_epoch(0, np.random.default_rng(engine.rank))
    seen["updates"] = len(list(agent.learn(episodes[share], optim)))
    return seen | {"last": agent.state_dict(), "ranks": engine.ranks}


def learn_ppo(engine):
    """The weights after the updates on one rollout, which every rank has whole, and the KL weight."""
    with (
        ConfigRequest([TINY_PPO], [*RELAY, "MLPTstepEncoder.normalize_inputs = True", "PPO.kl_coeff = 0.2"])
        .load()
        .active()
    ):
        torch.manual_seed(0)
        experiment = Experiment()
        spaces = experiment.find_spaces()
        ppo = experiment.make_learner(spaces, engine)
        with experiment.collector("train", spaces, (), piece_length=lambda: 99) as collector:
            fresh = collector.run(ppo.policy(True, 6), FixedScenarios(map(Scenario, range(2)))).trajectories
    ppo.begin_epoch(0, np.random.default_rng(engine.rank))
    updates = len(list(ppo.learn(fresh, experiment.make_optim(ppo, engine))))
    return {**ppo.state_dict(), "updates": torch.tensor(updates), "kl_weight": torch.tensor(ppo.kl_weight)}


def learn_language(engine):
    """The adapter and the noise after a step on one set of episodes, which every rank has whole."""
    with ConfigRequest([FARM], ["Experiment.batch_size = 99"]).load().active():
        torch.manual_seed(0)
        experiment = Experiment()
        spaces = experiment.find_spaces()
        agent = experiment.make_learner(spaces, engine)
        with experiment.collector("train", spaces, (), piece_length=lambda: 99) as collector:
            fresh = collector.run(agent.policy(True), FixedScenarios(map(Scenario, [0, 1, 2] * 3))).trajectories
    fresh = [replace(t, rewards=t.rewards + number % 2) for number, t in enumerate(fresh)]
    list(agent.learn(fresh, experiment.make_optim(agent, engine)))
    return {**agent.state_dict(), "gains": agent.gains()}


def search_and_replay(folder):
    phases = ["Run.phases = ['search', 'tune']", *(f"search/{b}" for b in SEARCH), f"tune/{REPLAY[0]}", REPLAY[1]]
    return run_ppo(folder, *COSTS, *phases, "Experiment.sample_actions = False", "Penalty.mode = 'feedback'")


def decay(engine):
    """The weights after an update in which one layer is used by the first rank alone, and one by none."""
    torch.manual_seed(0)
    layers = torch.nn.ModuleList(torch.nn.Linear(1, 1) for _ in range(2))
    before = {name: value.clone() for name, value in layers.state_dict().items()}
    losses = [Loss(layers[0](torch.ones(1)).sum(), 1)] if engine.rank == 0 else []
    Optim(layers, engine, 0.1, weight_decay=0.5).step(losses)
    return {"before": before, "after": layers.state_dict()}


def weights_from_numpy(folder):
    """This rank's weights at the end of a run whose encoder draws its own."""
    learners = []
    with patch.object(Phase, "close", lambda phase: learners.append(phase.learner)):
        run(folder, "import toy_models", "Experiment.tstep_encoder_type = @FromNumPy", "Experiment.epochs = 1")
    return learners[0].state_dict()


def stop_on_a_local_metric(folder, rank):
    """The epochs of a run with a stop criterion that only the second rank's own metrics meet."""
    note_update = MetricsLogger.note_update
    with patch.object(MetricsLogger, "note_update", lambda self, metrics: note_update(self, metrics | {"rank": rank})):
        return run(folder, "Experiment.stop = {'learn/rank': 1}")["train"]["epochs"]


def refusal(folder):
    try:
        run(folder)
    except UserError as error:
        return str(error)


def scaled_gradient(engine):
    """Of a first update under fp16's loss scale, in which only the first rank has a loss."""
    net = torch.nn.Linear(1, 1, bias=False)
    with patch.object(engine, "scaler", torch.amp.GradScaler("cpu")):
        Optim(net, engine, 0.1).gradient([] if engine.rank else [Loss(6 * net.weight.sum(), 2)])
    return net.weight.grad.item()


def compiled_update(engine):
    """The loss is 2w on the first rank's one step, and 6w on the second's three."""
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(layer.weight)
    update = Optim(layer, engine, 0.1).update(lambda x: (layer(x).mean(), {}), lambda: None, compile=True)
    metrics = update([(torch.full((1, 1), 2.0 + 4 * engine.rank), 1 + 2 * engine.rank)])
    return metrics | {"weight": layer.weight.item(), "eager": layer.weight.grad is not None}


if __name__ == "__main__":
    out, written = Path(sys.argv[1]), []
    with started(ConfigRequest([TINY], ["Experiment.env_timeout = 100"]).load()) as (_, engine):
        timeout = torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds()
    seen = learn(engine, slice(2 * engine.rank, 2 * engine.rank + 2), out, 50)
    seen |= {"ppo": learn_ppo(engine), "language": learn_language(engine)}

    seen |= {"timeout": timeout, "decay": decay(engine), "numpy": weights_from_numpy(out / "numpy")}
    seen["scaled_gradient"] = scaled_gradient(engine)
    seen["compiled"] = compiled_update(engine)
    seen["epochs"] = stop_on_a_local_metric(out / "stopping", engine.rank)
    seen["refusal"] = refusal(out / f"apart-{engine.rank}")
    seen["safe"] = search_and_replay(out / "safe")

    def note_writes(event, arguments):
        writing = event == "open" and set(arguments[1] or "") & set("wax+")
        if (writing or event in ("os.mkdir", "os.rename", "os.remove")) and str(out / "run") in str(arguments[0]):
            written.append(str(arguments[0]))

    sys.addaudithook(note_writes)
    seen["summary"] = run(out / "run", "Experiment.dev_episodes = 3")
    torch.save(seen | {"written": list(written)}, out / f"{engine.rank}.pt")
    torch.distributed.destroy_process_group()
