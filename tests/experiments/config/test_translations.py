"""AMAGO's and Metamon's gin names."""

import gin
import pytest
import torch

import ginrl.experiments.run  # noqa: F401  # registers ginrl's configurables
from ginrl.agent import leaky_relu_filter
from ginrl.experiments.config import load
from ginrl.experiments.config.translations import RULES

MULTI_TASK = "Experiment.agent_type = @MultiTaskAgent\n"
TWO_HOT = "Experiment.agent_type = @Agent\nAgent.critic_type = @NCriticsTwoHot\n"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("MetamonAMAGOExperiment.agent_type = @agent.MultiTaskAgent", TWO_HOT),
        (
            f"{MULTI_TASK}MultiTaskAgent.tau = 0.5\na/Agent.tau = 1\nAgent.n_step = 2",
            f"{TWO_HOT}Agent.tau = 0.5\nAgent.n_step = 2",
        ),
        (f"{MULTI_TASK}Agent.critic_type = @NCritics", TWO_HOT),
        (f"{MULTI_TASK}MultiTaskAgent.tau = 0.5\nExperiment.agent_type = @Agent", "Experiment.agent_type = @Agent"),
        (
            f"import amago.agent\n{MULTI_TASK}MultiTaskAgent.online_coeff = 0.5",
            f"{TWO_HOT}Agent.online_coeff = 0.5\nAgent.offline_coeff = 1.0\n"
            "Agent.num_actions_for_value_in_actor_loss = 3",
        ),
        ("Experiment.has_dset_edit_rights = False", "Experiment.has_replay_buffer_rights = False"),
        (
            "Experiment.sample_actions = True\nExperiment.sample_actions_train = False",
            "Experiment.sample_actions_val = True\nExperiment.sample_actions_train = False",
        ),
        ("Agent.actor_type = @MetamonMaskedActor", "Agent.actor_type = @Actor"),
        ("tune/MetamonMaskedActor.d_hidden = 7", "tune/Actor.d_hidden = 7"),
        (f"{MULTI_TASK}agent.MultiTaskAgent.pass_obs_keys_to_actor = ['illegal_actions']", TWO_HOT),
        ("actor_critic.NCriticsTwoHot.num_critics = 6", ""),
        ("amago.nets.policy_dists.Discrete.clip_prob_low = 0.01", "Actor.prob_floor = 0.01"),
        ("TOP = 0.9\nDiscrete.clip_prob_high = %TOP", "TOP = 0.9\nActor.prob_ceiling = %TOP"),
        (
            "KIND = 'fixed'\nTformerTrajEncoder.pos_emb = %KIND",
            "KIND = 'fixed'\nTformerTrajEncoder.position = 'sinusoidal'",
        ),
        ("FFTstepEncoder.norm = None\nFFTstepEncoder.out_norm = 'rmsnorm'", "FFTstepEncoder.norm = 'rmsnorm'"),
        ("FFTstepEncoder.out_norm = None\nFFTstepEncoder.norm = None", "FFTstepEncoder.norm = 'none'"),
        ("amago.nets.traj_encoders.TformerTrajEncoder.pos_emb = 'rope'", "TformerTrajEncoder.position = 'rotary'"),
        ("Experiment.traj_save_len = 1e10", "Experiment.traj_save_len = None"),
        ("Experiment.traj_save_len = 1e3", "Experiment.traj_save_len = 1000"),
        ("TransformerTurnEmbedding.n_heads = 4", "MetamonTstepEncoder.n_heads = 4"),
        ("MetamonTstepEncoder.numerical_tokens = 3", "MultiModalEmbedding.numerical_tokens = 3"),
        (
            "MetamonTstepEncoder.dropout = 0.1",
            "MultiModalEmbedding.dropout = 0.1\nTransformerTurnEmbedding.dropout = 0.1",
        ),
        ("agent.Agent.fbc_filter_func = @agent.leaky_relu_filter", "Agent.fbc_filter_func = @leaky_relu_filter"),
    ],
)
def test_their_binding_means_ours(write, theirs, ours):
    assert load([write(theirs)]).text() == load([write(ours, "b.gin")]).text()


def test_every_rule_leads_to_a_setting_that_exists():
    for target in {target for rule in RULES.values() for target in rule.targets}:
        assert load([]).value(target, "unbound") == "unbound"  # `value` refuses any other


def test_norm_is_the_outputs_unless_out_norm_is_bound_too(refusal):
    assert load([], ["FFTstepEncoder.norm = 'rmsnorm'"]).value("FFTstepEncoder.norm") == "rmsnorm"
    bindings = ["FFTstepEncoder.norm = 'layer'", "FFTstepEncoder.out_norm = 'layer'"]
    assert "no norm in the hidden layers" in refusal([], bindings)


@pytest.mark.parametrize(
    ("binding", "lack"),
    [
        ("TformerTrajEncoder.pos_emb = 'learnable'", "learnt positions"),
        ("TformerTrajEncoder.causal = False", "attention to steps"),
        ("Agent.pass_obs_keys_to_actor = ['goal']", "actor that takes other keys"),
        ("Agent.actor_type = @MetamonMaskedResidualActor", "residual actor"),
        ("actor_critic.NCriticsHLGauss.d_hidden = 8", "HL-Gauss critics"),
    ],
)
def test_a_refusal_says_what_ginrl_lacks(write, refusal, binding, lack):
    message = refusal([write(f"\n{binding}")])
    assert "a.gin, line 2" in message
    assert f"ginrl has no {lack}" in message


def test_a_class_of_the_users_own_keeps_its_name_and_its_settings():
    @gin.configurable
    def DiskTrajDataset(relabeler=None):  # noqa: N802
        pass

    @gin.configurable
    def GridworldCNN(width=1):  # noqa: N802
        pass

    try:
        config = load([], ["DiskTrajDataset.relabeler = @GridworldCNN"])
        assert config.value("DiskTrajDataset.relabeler") == "@GridworldCNN"
    finally:
        for name in ("DiskTrajDataset", "GridworldCNN"):
            gin.config._REGISTRY.pop(f"{__name__}.{name}")


def test_the_leaky_relu_filter_on_worked_examples():
    advantages = torch.tensor([-5.0, -0.2, 0.0, 0.01, 2.01, 50.0])
    expected = torch.tensor([1e-7, 0.005, 0.01, 0.01025, 1.01025, 10.0])
    torch.testing.assert_close(leaky_relu_filter(advantages, add_binary=False), expected, atol=1e-8, rtol=1e-5)
    torch.testing.assert_close(leaky_relu_filter(advantages), expected + torch.tensor([0, 0, 0, 1, 1, 1]))
