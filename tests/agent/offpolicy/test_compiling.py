from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_agents import CONTINUOUS, DISCRETE, episodes, gradients, pack

from ginrl.agent import Objective, exp_filter
from ginrl.data import Batch, Window

RECIPE = {
    "heads_see_observations": True,
    "heads_see_changes": True,
    "standardize_advantages": True,
    "fbc_filter_func": exp_filter,
    "entropy_coeff": 0.01,
    "n_step": 3,
    "bindings": ["NCritics.layer_norm = True"],
}


def varied(spaces):
    rng = np.random.default_rng(0)
    made = episodes(spaces, lambda actions: rng.normal(size=5), terminated=True)
    return [replace(t, observations={"observation": np.float32(rng.normal(size=(6, 2)))}) for t in made]


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_compiled_and_eager_updates_agree(make_agent, spaces, caplog):
    caplog.set_level("INFO", "ginrl")

    def learn(compile):
        agent = make_agent(spaces, varied(spaces), **RECIPE, compile=compile)
        agent.optim.learning_rate = 1e-4
        torch.manual_seed(0)
        return agent, [{name: float(value) for name, value in each.items()} for each in agent.run(20)]

    (eager, eager_metrics), (compiled, compiled_metrics) = learn(False), learn(True)
    assert "Compiling the update" in caplog.text and "not compiled" not in caplog.text
    torch.testing.assert_close(compiled_metrics, eager_metrics, rtol=2e-3, atol=2e-4)
    torch.testing.assert_close(compiled.state_dict(), eager.state_dict(), rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("micro_batches", [1, 2])
def test_compiled_updates_on_a_gpu_agree_with_eager_ones(make_agent, micro_batches, caplog):
    def learn(compile):
        setup = {"device": torch.device("cuda"), "batches_per_update": micro_batches}
        settings = {"compile": compile, "num_critics": 1, "actor_update_interval": 2}  # no random draw matters
        agent = make_agent(DISCRETE, varied(DISCRETE), **RECIPE, **settings, setup=setup)
        agent.optim.learning_rate = 1e-4
        return agent, agent.run(20)

    (_, eager_metrics), (_, compiled_metrics) = learn(False), learn(True)
    assert "not compiled" not in caplog.text
    torch.testing.assert_close(compiled_metrics, eager_metrics, rtol=2e-3, atol=2e-4)


def test_padding_changes_no_gradient(make_agent):
    data = varied(DISCRETE)[:3]
    agent = make_agent(DISCRETE, varied(DISCRETE), **RECIPE, num_critics=1)
    agent.run(10)
    agent.eval()
    padded = Batch.pack([Window(t, 0, 5) for t in data], DISCRETE, pad_to=8).map(torch.from_numpy)
    torch.testing.assert_close(gradients(agent, padded), gradients(agent, pack(DISCRETE, data)), rtol=1e-4, atol=1e-4)


def test_without_a_compiler_the_run_says_so_once_and_goes_on(make_agent, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    results = []
    for compile in (False, True):
        agent = make_agent(DISCRETE, varied(DISCRETE), **RECIPE, compile=compile)
        results.append(agent.run(20))
    assert caplog.text.count("the C++ compiler 'no-such-compiler' is not installed") == 1
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_loss_that_is_not_one_graph_runs_eagerly_and_says_so(make_agent, caplog):
    class Branching(Objective):
        def forward(self, batch, states, heads):
            return {"loss": states[batch.rows, 0] if states.sum() > 0 else states[batch.rows, 1]}

    agent = make_agent(DISCRETE, varied(DISCRETE), **RECIPE, compile=True, objective_type=Branching)
    assert len(agent.run(10)) == 10
    assert caplog.text.count("torch cannot make one graph of it") == 1
