"""Holds the agent to numbers that AMAGO itself computed."""

from contextlib import contextmanager

import gin
import numpy as np
import pytest
import torch

from ginrl.data import Batch, Spaces, Trajectory, UserError, Window
from ginrl.experiments import Experiment
from ginrl.experiments.commands.amago import import_policy, translate
from ginrl.experiments.commands.playback import evaluate
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.run import check
from ginrl.experiments.storage.folder import RunFolder
from ginrl.experiments.storage.weights import load_weights

ENVS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
BINDINGS = ["Experiment.max_seq_len = 32", "Experiment.env_mode = 'sync'", "Experiment.dev_episodes = 1"]
MODES = {
    "offline": [],
    "online": ["Agent.online_coeff = 0.25"],
    "clone": ["Agent.fake_filter = True"],
}


def request(shared, name, *bindings):
    return ConfigRequest([shared / "data/amago" / name / "model.gin"], [*BINDINGS, *bindings], env=ENVS[name])


@pytest.fixture(scope="module")
def runs(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("imported")
    for name in ENVS:
        import_policy(shared / "data/amago" / name / "policy.pt", request(shared, name), folder / name)
    return folder


@contextmanager
def imported(shared, runs, name, bindings=()):
    """The run's agent, and the reference windows as one batch."""
    folder = RunFolder(runs / name)
    phase, checkpoint = folder.find()
    spaces = Spaces.from_json(checkpoint.state["spaces"])
    with ConfigRequest(bindings=bindings).load(folder).active(), gin.config_scope(phase):
        agent = Experiment().make_learner(spaces)
    load_weights(agent, checkpoint.weights(), name)
    with np.load(shared / "data/amago" / name / "expected.npz") as file:
        expected = dict(file)
    windows = []
    for i in range(4):
        trajectory = Trajectory(
            {"observation": expected["observation"][i]},
            spaces.actions.decode(expected["actions"][i]),
            expected["rews"][i, :, 0],
            terminated=bool(expected["dones"][i, -1, 0]),
            first_step=int(expected["time_idxs"][i, 0, 0]),
            first_rl2=expected["rl2s"][i, 0],
        )
        windows.append(Window(trajectory, 0, 12))
    yield agent, Batch.pack(windows, spaces).map(torch.from_numpy), expected


def close(ours, theirs):
    ours = torch.as_tensor(ours).detach().numpy()
    np.testing.assert_allclose(ours.reshape(theirs.shape), theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ENVS)
def test_outputs_match(shared, runs, name):
    with imported(shared, runs, name) as (agent, batch, expected), torch.no_grad():
        agent.eval()
        close(agent.tstep_encoder(batch.observations, batch.rl2), expected["eval_tstep"])
        states = agent.encode(batch, batch.lengths)
        close(states, expected["eval_state"])
        if name == "cartpole":
            close(agent.actor(states).probabilities, expected["eval_probs"])
        else:
            close(agent.actor(states).loc, expected["eval_loc"])
            close(agent.actor(states).log_std.exp(), expected["eval_std"])
            close(agent.actor(states[batch.rows]).log_prob(batch.actions[:, None]), expected["eval_logp"])
        raw = agent.critics.raw(agent.critics(agent.critics.prepare(states[batch.rows]), batch.actions[:, None]))
        close(agent.value_norm.to_returns(agent.value_norm(raw)).transpose(0, 1), expected["eval_q"])


@pytest.mark.parametrize(("name", "mode"), [*(("cartpole", mode) for mode in MODES), ("pendulum", "clone")])
def test_losses_gradients_and_popart_match(shared, runs, name, mode):
    with imported(shared, runs, name, MODES[mode]) as (agent, batch, expected):
        agent.train()
        loss, terms = agent.loss(batch)
        (loss.total / loss.count).backward()
        close(terms["actor_loss"], expected[f"{mode}_actor_loss"])
        close(terms.get("critic_loss", 0.0), expected[f"{mode}_critic_loss"])
        parts = (agent.tstep_encoder, agent.traj_encoder, agent.actor, agent.critics)
        norms = [torch.nn.utils.get_total_norm([p.grad for p in m.parameters() if p.grad is not None]) for m in parts]
        close(torch.stack(norms), expected[f"{mode}_grad_norms"])
        if mode != "clone":
            norm = agent.value_norm
            close(torch.stack([norm.mu, norm.variance + norm.mu**2, norm.w, norm.b]), expected[f"{mode}_popart"])


def test_the_cartpole_policy_scores_500(runs):
    assert evaluate(runs / "cartpole", ConfigRequest(), "heldout", episodes=12, greedy=True)["mean_return"] == 500


def test_a_model_of_other_shapes_is_refused_and_leaves_no_run(shared, tmp_path):
    with pytest.raises(UserError, match=r"actor.mlp.hidden.0.weight: \(32, 32\) stored, \(16, 32\) here"):
        policy = shared / "data/amago/cartpole/policy.pt"
        import_policy(policy, request(shared, "cartpole", "Actor.d_hidden = 16"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_policy_with_rms_norms_and_no_input_normaliser_is_imported(shared, tmp_path, caplog):
    theirs = torch.load(shared / "data/amago/cartpole/policy.pt", weights_only=True)
    stored = {
        name.replace(".norm.weight", ".norm.scale") if name.startswith("traj_encoder") else name: value
        for name, value in theirs.items()
        if not (name.startswith("traj_encoder") and name.endswith(".norm.bias"))
    }
    torch.save(stored, tmp_path / "policy.pt")
    bindings = ["TformerTrajEncoder.norm = 'rmsnorm'", "FFTstepEncoder.normalize_inputs = False"]
    import_policy(tmp_path / "policy.pt", request(shared, "cartpole", *bindings), tmp_path / "run")
    weights = RunFolder(tmp_path / "run").find()[1].weights()
    gain = "traj_encoder.layers.0.norm1"
    assert weights[f"{gain}.weight"].equal(translate(theirs, weights)[f"{gain}.weight"])
    assert f"{gain}.bias" not in weights
    assert "input normaliser is left out" in caplog.text


def test_rotary_weights_attend_as_they_did_with_the_halves_of_a_head_paired(shared, runs, tmp_path, monkeypatch):
    """AMAGO's RotaryPosEmb pairs features as Llama does. The oracle does that, with the rows in AMAGO's order."""
    rope = "TformerTrajEncoder.pos_emb = 'rope'"
    import_policy(shared / "data/amago/cartpole/policy.pt", request(shared, "cartpole", rope), tmp_path / "cartpole")
    with imported(shared, tmp_path, "cartpole") as (agent, batch, _), torch.no_grad():
        ours = agent.eval().encode(batch, batch.lengths)

    def by_halves(qkv, rotations):
        turned = torch.complex(*qkv.chunk(2, -1)) * torch.view_as_complex(rotations)
        return torch.cat([turned.real, turned.imag], -1)

    with imported(shared, runs, "cartpole", [rope]) as (agent, batch, _), torch.no_grad():
        assert not torch.allclose(agent.eval().encode(batch, batch.lengths), ours, atol=1e-4)
        monkeypatch.setattr("ginrl.encoders.transformer.rotate", by_halves)
        close(ours, agent.encode(batch, batch.lengths).numpy())


def test_the_config_that_amago_writes_passes_the_checks(shared):
    configs = [shared / "reference/amago_operative.txt"]
    text, _ = check(ConfigRequest(configs, ["Experiment.env_mode = 'sync'"], env="CartPole-v1"))
    assert "Actor.prob_floor = 0.001" in text
    assert "FFTstepEncoder.norm = 'layer'" in text


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("kind", ["object", "text", "empty", "list", "nan", "missing"])
def test_a_file_that_is_no_state_dict_is_refused_and_nothing_in_it_runs(tmp_path, kind):
    path = tmp_path / "policy.pt"
    contents = {"object": {"w": Trap(tmp_path / "ran")}, "list": [torch.ones(1)], "nan": {"w": torch.tensor(torch.nan)}}
    if kind in contents:
        torch.save(contents[kind], path)
    elif kind != "missing":
        path.write_text("not a policy" if kind == "text" else "")
    with pytest.raises(UserError, match=r"policy\.pt"):
        import_policy(path, ConfigRequest(["online"], env="CartPole-v1"), tmp_path / "run")
    assert not (tmp_path / "ran").exists()
