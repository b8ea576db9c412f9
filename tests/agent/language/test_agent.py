from dataclasses import replace
from functools import partial

import gin
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from toy_language import NARROW, WORDS
from toy_runs import differing
from toy_trial import LOUD, Trial

from ginrl.agent.language import LanguageAgent, LoRA, PretrainedModel, RandomModel
from ginrl.agent.language.rows import played_rows
from ginrl.data import Spaces, UserError
from ginrl.envs import Scenario
from ginrl.envs.scenarios import FixedScenarios, GroupedScenarios

GPT2 = partial(RandomModel, WORDS, "gpt2", {"n_embd": 16, "n_layer": 1, "n_head": 2})


@pytest.mark.parametrize("settings", [{}, {"temperature": 0.7, "gradient_checkpointing": True}, {"lora_type": None}])
def test_the_ratio_is_one_before_each_steps_first_update_and_only_under_its_noise(settings):
    trial = Trial(**settings)
    for _ in range(2):
        first, second = trial.step()
        assert first["ratio_error"] < 1e-5 and second["ratio_error"] > 1e-2 and second["noise_std"] > 0.05
    rows = trial.rows()
    loss, sums = trial.agent.losses.gigpo(rows)
    assert sums["ratio_error"] / loss.count > 1e-2


def test_gains_scale_the_channels_of_the_base_and_of_the_adapter():
    agent, row = Trial().agent, ([[5, 6, 1]], [[3, 8, 4]], 1.0)
    with agent.network.perturbed(gains := agent.gains()):
        found = agent.network(*row).distributions
    for name, weight in agent.state_dict().items():
        if "down_proj" in name and "lora_B" not in name:
            weight *= gains[int(name.split(".")[3])]
    assert found.shape == (3, len(agent.chat.tokenizer))  # logits at the response's tokens only
    torch.testing.assert_close(found, agent.network(*row).distributions)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_sensitivity_equals_a_loop_of_single_rows(checkpointing):
    trial = Trial(micro_batch_size=5, gradient_checkpointing=checkpointing)
    agent, rows = trial.agent, trial.rows()
    rows[0], rows[1] = rows[0]._replace(advantage=0.0), rows[1]._replace(response=[])
    rows += [rows[2]._replace(advantage=advantage) for advantage in (0.5, 2.0, -0.5, -3.0)]  # these are merged
    rows += [rows[2]._replace(advantage=1.0, log_probs=rows[2].log_probs + 0.1)]
    gains, parameters = agent.gains(), list(trial.optim.parameters.values())
    trial.step()  # so that ρ is not 1
    squares, mean = torch.zeros_like(gains), 0
    for row in filter(lambda row: row.response, rows):
        with agent.network.perturbed(own := gains.clone().requires_grad_()):
            log_ratio = agent.losses.predict([row], 1.0).log_probs - torch.tensor(row.log_probs).to(gains)
            loss = agent.algorithm.surrogate(log_ratio, torch.tensor(row.advantage)).mean()
            of_gains, *of_weights = torch.autograd.grad(loss, [own, *parameters])
        squares += of_gains**2 / len(rows)
        mean += torch.cat([part.flatten() for part in of_weights]) / len(rows)
    before = trial.weights()
    sensitivity, squared_norm = agent.losses.sensitivity(rows, gains, trial.optim)
    assert squares.min() > 0
    torch.testing.assert_close(sensitivity, squares, rtol=1e-3, atol=0)
    torch.testing.assert_close(squared_norm, mean.square().sum(), rtol=1e-4, atol=0)
    torch.testing.assert_close(agent.losses.squared_gradient_norm(rows, gains, trial.optim), squared_norm)
    assert all(p.grad is None for p in parameters) and not differing(before, trial.weights())


def test_neither_micro_batches_nor_checkpointing_change_the_result():
    gin.bind_parameter("GiGPO.kl_coeff", 0.1)
    results = []
    for settings in ({"micro_batch_size": 99}, {"micro_batch_size": 1}, {"gradient_checkpointing": True}):
        trial, calls = Trial(**settings), []
        trial.agent.network.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_, c=calls: c.append(1))
        loss = trial.agent.losses.gigpo(trial.rows()[:1])[0]
        calls.clear()
        loss.total.backward()
        assert len(calls) == ("gradient_checkpointing" in settings)
        results.append((trial.step(), trial.weights()))
    assert results[0][0][0]["kl"] > 0
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=1e-3, atol=1e-4)


def test_base_weights_never_change_and_zero_sigma_is_no_noise():
    ends = []
    for noise in (None, partial(LOUD, sigma=0.0), LOUD):
        trial = Trial(noise_type=noise)
        before = trial.weights()
        trial.step(), trial.step()
        changed = differing(before, trial.weights())
        assert {name for name in before if name.startswith("adapter.")} <= changed
        assert any(name.startswith("base.") for name in before) and not any(n.startswith("base.") for n in changed)
        ends.append({name: value for name, value in trial.weights().items() if not name.startswith("noise.")})
    assert not differing(ends[0], ends[1]) and differing(ends[0], ends[2])


def test_isotropic_noise_is_the_same_without_measuring_the_sensitivity():
    measured, unmeasured = (Trial(noise_type=partial(LOUD, alpha=0.0, measure_sensitivity=m)) for m in (True, False))
    measured.step(), unmeasured.step()
    assert measured.agent.noise.sensitivity.any() and not unmeasured.agent.noise.sensitivity.any()
    assert measured.agent.noise.scale != 1
    torch.testing.assert_close(unmeasured.agent.gains(), measured.agent.gains())
    with pytest.raises(UserError, match="needs ChannelNoise.measure_sensitivity"):
        LOUD(1, 1, measure_sensitivity=False)


def test_validation_is_clean_and_leaves_the_training_gains():
    noisy, clean = Trial(), Trial(noise_type=None, temperature=0.4)

    def log_probs(trial, explore):
        return np.concatenate([t.extras["log_probs"] for t in trial.play(explore)])

    before = log_probs(noisy, True)
    np.testing.assert_array_equal(log_probs(noisy, False), log_probs(clean, True))
    np.testing.assert_array_equal(log_probs(noisy, True), before)


def test_empty_replies_are_invalid_and_equal_rewards_silence_the_next_step():
    trial = Trial()
    head = trial.agent.network.model.lm_head
    head.bias = torch.nn.Parameter(torch.zeros_like(head.weight[:, 0]), requires_grad=False)
    head.bias[trial.agent.chat.stops] = 99
    episodes = [replace(t, rewards=0 * t.rewards) for t in trial.play()]
    assert {(*t.actions, *t.extras["length"]) for t in episodes} == {("", "", 1, 1)}
    last = list(trial.agent.learn(episodes, trial.optim))[-1]
    assert (last["invalid_replies"], last["advantage_magnitude"], last["squared_gradient_norm"]) == (1, 0, 0)
    assert last["loss"].isfinite() and (trial.agent.gains() == 1).all()


def test_mixed_precision_learns_with_float32_adapters():
    trial = Trial("bf16", gradient_checkpointing=True)
    for name, weight in trial.agent.network.named_parameters():
        weight.data = weight.data if "lora_" in name else weight.data.bfloat16()
    computed = set()
    for name, module in trial.agent.network.named_modules():
        if name.endswith("lora_B.default"):
            module.register_forward_hook(lambda _, inputs, output: computed.add(output.dtype))
    first, last = trial.step()
    assert computed == {torch.bfloat16}
    assert first["ratio_error"] < 0.05 and 0 < last["squared_gradient_norm"] < torch.inf
    assert {p.dtype for p in trial.optim.parameters.values()} == {torch.float32}


@pytest.mark.parametrize("precision, dtype", [("no", torch.float32), ("bf16", torch.bfloat16)])
def test_frozen_weights_can_follow_the_precision(precision, dtype, tmp_path):
    Trial(lora_type=None).agent.export(tmp_path)
    network = Trial(precision, model_type=partial(PretrainedModel, str(tmp_path / "base"), dtype="auto")).agent.network
    assert {(p.requires_grad, p.dtype) for p in network.parameters()} == {(False, dtype), (True, torch.float32)}


@pytest.mark.parametrize("architecture", ["llama", "phi3", "gemma2"])
def test_other_gated_architectures(architecture):
    config = NARROW | {"pad_token_id": 0, "head_dim": 16, "initializer_range": 0.2}
    trial = Trial(model_type=partial(RandomModel, WORDS, architecture, config))
    first, last = trial.step()
    assert first["ratio_error"] < 1e-4 and trial.agent.noise.sensitivity.all() and last["squared_gradient_norm"] > 0


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_a_model_with_no_gated_layers_learns_only_without_noise():
    with pytest.raises(UserError, match="GPT2LMHeadModel has none.*noise_type = None"):
        Trial(model_type=GPT2)
    assert Trial(model_type=GPT2, noise_type=None).step()[0]["ratio_error"] < 1e-5


def test_a_folder_gives_a_model_that_checkpoints_leave_out_unless_it_is_unsafe_or_damaged(tmp_path):
    Trial(lora_type=None).agent.export(tmp_path)
    folder = tmp_path / "base"
    load = partial(Trial, model_type=partial(PretrainedModel, str(folder)))
    assert {name.split(".")[0] for name in load().weights()} == {"adapter", "noise"}
    state, file = load().agent.network.model.state_dict(), folder / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UserError, match="cannot be loaded"):
        load()
    file.unlink()
    torch.save(state, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="safetensors"):
        load()


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"model_type": PretrainedModel}, "PretrainedModel.name"),
        ({"model_type": partial(RandomModel, WORDS, "nonesuch", NARROW)}, "nonesuch"),
        ({"model_type": partial(RandomModel, WORDS, config=NARROW | {"max_position_embeddings": 64})}, "reads 64"),
        ({"lora_type": partial(LoRA, targets=["q_proj", "k_prog"])}, "k_prog"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        Trial(**settings)


def test_numbers_pieces_and_lone_episodes_are_refused():
    trial = Trial()
    setup = trial.agent.setup
    with pytest.raises(UserError, match="Text spaces"):
        LanguageAgent(replace(setup, spaces=Spaces(Discrete(2), Discrete(2))))
    with pytest.raises(UserError, match="group_size"):
        LanguageAgent(replace(setup, group_size=1))
    with pytest.raises(UserError, match="whole episodes"):
        list(trial.agent.learn([replace(t, terminated=False) for t in trial.play()], trial.optim))


@pytest.mark.parametrize(
    "scenarios, compared",
    [
        ([Scenario(0, parameters={"goal": "cat"}), Scenario(0, parameters={"goal": "dog"})], False),
        ([Scenario(0, group=1), Scenario(0, group=2)], False),
        ([Scenario(0, group=1), Scenario(1, group=1)], True),
        ([Scenario(0), Scenario(0)], True),
    ],
)
def test_episodes_share_a_baseline_only_within_their_scenarios_group(scenarios, compared):
    trial = Trial()
    episodes = []
    with trial.experiment.collector("train", trial.spaces, (), piece_length=lambda: 99) as collector:
        for reward, scenario in enumerate(scenarios):  # one at a time, as two ranks would play them
            grouped = GroupedScenarios(FixedScenarios([scenario]), groups=1, size=2)
            played = collector.run(trial.agent.policy(True), grouped).trajectories
            valid = {"valid": np.ones(2, bool)}
            episodes += [replace(t, rewards=np.full(2, reward, np.float32), extras=t.extras | valid) for t in played]
    rows = played_rows(episodes, trial.agent.chat, trial.agent.algorithm)
    assert [row.advantage != 0 for row in rows] == [compared] * 8
