"""Whole runs of the language agent: on a toy, and the shipped configs on WebShop's real products."""

import json
import shutil
from dataclasses import asdict

import gin
import pytest
import torch
from toy_language import ANIMALS, NARROW, SMOLLM
from toy_runs import FARM, column, differing, flags, records, tensors

from ginrl.agent.language import ChannelNoise, GiGPO, LoRA, Prompt
from ginrl.agent.language.chat import Chat
from ginrl.agent.language.network import Network
from ginrl.envs.wrappers import SCRIPTED_ACTION
from ginrl.experiments import Experiment, load_policy, train
from ginrl.experiments.loading.acting import load_learner
from ginrl.experiments.loading.request import ConfigRequest

peft = pytest.importorskip("peft", reason="needs the language extra")
transformers = pytest.importorskip("transformers")
# In groups of four, a sound that is right but rare can die out before it is rewarded.
LARGE = ["gigpo/Experiment:\n train_scenarios_per_epoch = 12\n group_size = 8\n batch_size = 64"]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    train(FARM, [*LARGE, "gigpo/Experiment.epochs = 20"], folder)
    return folder


@pytest.fixture
def catalogue(shared):
    return f"WebShopTask.catalogue = {str(shared / 'data/webshop')!r}"


def assert_plain_peft_agrees(folder, base):
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    tokens = torch.tensor([[5, 6, 7, 1, 3]])
    with torch.no_grad():
        without = model(tokens).logits
        plain = peft.PeftModel.from_pretrained(model, folder / "gigpo/export/adapter")(tokens).logits
        torch.testing.assert_close(plain, load_learner(folder)[0].network.model(tokens).logits)
    assert (plain - without).abs().max() > 1e-2


def test_gigpo_learns_what_the_demonstrator_only_guessed(farm):
    phases = json.loads((farm / "summary.json").read_text())["phases"]
    assert phases["clone"]["heldout"]["mean_return"] < 1.3 and phases["gigpo"]["heldout"]["mean_return"] == 2
    policy = load_policy(farm)
    for animal, sound in ANIMALS.items():
        policy.reset()
        assert policy.act(animal, greedy=True) == sound
    sounds = policy.act_batch(list(ANIMALS), [0] * len(ANIMALS), [True] * len(ANIMALS), greedy=True)
    assert sounds.tolist() == list(ANIMALS.values())
    assert_plain_peft_agrees(farm, farm / "gigpo/export/base")


def test_a_new_run_starts_from_an_exported_adapter(farm, tmp_path):
    export = farm / "gigpo/export"
    start = ["LanguageAgent.model_type = @PretrainedModel", f"PretrainedModel.name = {str(export / 'base')!r}"]
    start += ["LanguageAgent.lora_type = @PretrainedLoRA", f"PretrainedLoRA.folder = {str(export / 'adapter')!r}"]
    config = tmp_path / "gigpo_alone.gin"
    config.write_text("".join(line for line in FARM.read_text().splitlines(True) if not line.startswith("clone/")))
    run = tmp_path / "run"
    train(config, [*start, "Run.phases = ['gigpo']", "Experiment.epochs = 1"], run)
    assert column(run, "dev/mean_return")[0] == 2
    trained = {name: value for name, value in tensors(farm, 20, "gigpo").items() if name.startswith("adapter.")}
    first = tensors(run, 0, "gigpo")
    assert trained and all(torch.equal(first[name], value) for name, value in trained.items())
    loaded = load_learner(run)[0].state_dict()
    assert not differing(loaded, tensors(run, 1, "gigpo")) and differing(loaded, first) >= trained.keys()


def test_export_names_the_learner_that_it_refuses(farm, ginrl, tmp_path):
    error = ginrl("export", farm, "--out", tmp_path / "policy.onnx", status=2).err
    assert "The learner LanguageAgent (Experiment.agent_type) cannot be exported" in error


def test_a_resumed_run_in_workers_ends_as_an_unbroken_one(farm, tmp_path):
    train(FARM, [*LARGE, "gigpo/Experiment.epochs = 2", "Experiment.env_mode = 'async'"], tmp_path)
    train(FARM, [*LARGE, "gigpo/Experiment.epochs = 20"], tmp_path)
    assert not differing(tensors(farm, 20, "gigpo"), tensors(tmp_path, 20, "gigpo"))
    assert records(farm, "learn/loss") == records(tmp_path, "learn/loss")


def test_collected_text_can_be_cloned_with_no_environment(farm, ginrl, tmp_path):
    ginrl(
        "collect", shutil.copytree(farm, tmp_path / "moved"), "--episodes", 40, "--greedy", "--out", tmp_path / "data"
    )
    offline = ["Run.phases = ['clone']", "Experiment.task = None", "GymTask.env_id = None", "Experiment.script = None"]
    offline += ["Experiment.train_scenarios_per_epoch = None", "Experiment.train_timesteps_per_epoch = 0"]
    offline += ["Experiment.train_batches_per_epoch = 80", f"OfflineDataset.path = {str(tmp_path / 'data')!r}"]
    assert train(FARM, offline, tmp_path / "run")["phases"]["clone"]["heldout"]["token_accuracy"] == 1


def test_webshop_qwen_has_the_reference_runs_values(shared):
    found = [json.loads(path.read_text()) for path in (shared / "reference").glob("webshop_*.json")]
    adapter, run = sorted(found, key=lambda each: "training" in each)
    training, validation = run["training"], run["validation"]
    with ConfigRequest(["webshop_qwen"]).load().active():
        experiment, algorithm, lora, prompt, noise = Experiment(), GiGPO(), LoRA(), Prompt(), asdict(ChannelNoise(1, 1))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ginrl.agent.language.LanguageAgent.__post_init__", lambda self: None)  # which downloads
            agent = experiment.agent_type(None)
        model = agent.model_type()
    assert len(model.revision) == 40  # a commit, where a branch could move
    assert model.name == run["base_model"] == adapter["base_model_name_or_path"]
    assert (lora.rank, lora.alpha, sorted(lora.targets)) == (
        adapter["r"],
        adapter["lora_alpha"],
        adapter["target_modules"],
    )
    ours = {
        "actor_micro_batch_size_per_gpu": agent.micro_batch_size,
        "clip_ratio_high": algorithm.clip_high,
        "clip_ratio_low": algorithm.clip_low,
        "completed_checkpoint_keep_interval": experiment.ckpt_keep_interval,
        "entropy_coeff": algorithm.entropy_coeff,
        "gamma": algorithm.gamma,
        "history_length": prompt.history_length,
        "invalid_action_penalty_coef": algorithm.invalid_penalty,
        "learning_rate": experiment.learning_rate,
        "lora_alpha": lora.alpha,
        "lora_rank": lora.rank,
        "max_environment_steps": experiment.task.max_episode_steps,
        "max_prompt_length": agent.max_prompt_tokens,
        "max_response_length": agent.max_response_tokens,
        "optimizer_grad_clip": experiment.grad_clip,
        "ppo_epochs": agent.passes,
        "ppo_mini_batch_size": experiment.batch_size,
        "rollout_n": experiment.group_size,
        "rollout_temperature": agent.temperature,
        "save_frequency_steps": experiment.ckpt_interval,
        "target_global_step": experiment.epochs,
        "thinking_mode": "on" if prompt.think else "off",
        "train_batch_size": experiment.train_scenarios_per_epoch,
        "use_kl_loss": algorithm.kl_coeff > 0,
    }
    assert ours == {name: training[name] for name in ours}
    ours = {
        "do_sample": not experiment.greedy(training=False),
        "frequency_steps": experiment.val_interval,
        "sampled_goal_count": experiment.dev_episodes,
        "temperature": agent.eval_temperature,
    }
    assert ours == {name: validation[name] for name in ours} and experiment.heldout_episodes == 500
    theirs = {"initial_scale": "initial_global_scale", "scale_floor": "global_scale_floor"}
    theirs |= {"scale_cap": "global_scale_clip_multiplier"}
    settings = run["perturbation"]["settings"]
    assert noise.pop("fixed_scale") is None and settings["global_scale_fixed_multiplier"] < 0
    assert not noise.pop("measure_sensitivity") and settings["alpha"] == 0
    del noise["layers"], noise["channels"]
    noise |= {name: value for name, value in vars(ChannelNoise).items() if name in {*theirs, *settings} - {*noise}}
    assert noise == {name: settings[theirs.get(name, name)] for name in noise}


def test_webshop_qwen_trains_as_many_parameters_as_the_reference():
    sizes = {"hidden_size": 1536, "intermediate_size": 8960, "num_hidden_layers": 28, "vocab_size": 151_936}
    config = transformers.Qwen2Config(**sizes, num_attention_heads=12, num_key_value_heads=2, tie_word_embeddings=True)
    with ConfigRequest(["webshop_qwen"]).load().active(), torch.device("meta"):
        network = Network(transformers.Qwen2ForCausalLM(config), LoRA(), stores_base=False)
    assert sum(p.numel() for p in network.parameters() if p.requires_grad) == 73_859_072
    assert network.channels() == (28, 8960)


def test_webshop_qwen_takes_a_step_with_a_narrow_model(catalogue, smollm_tokenizer, tmp_path):
    narrow = ["LanguageAgent.model_type = @RandomModel", f"RandomModel.vocabulary = {SMOLLM!r}"]
    narrow += [
        f"RandomModel.config = {NARROW}",
        "LanguageAgent.max_response_tokens = 4",
        "WebShopTask.max_episode_steps = 2",
    ]
    short = ["Experiment.epochs = 1", "Experiment.train_scenarios_per_epoch = 2", "Experiment.dev_episodes = 2"]
    summary = train("webshop_qwen", [catalogue, *narrow, *short, "Experiment.heldout_episodes = 2"], tmp_path)
    assert (summary["phases"]["train"]["env_steps"], summary["phases"]["train"]["updates"]) == (32, 1)
    assert (
        column(tmp_path, "learn/noise_std") == pytest.approx([0.01]) and column(tmp_path, "learn/ratio_error")[0] < 0.02
    )
    assert any("lora_B" in name for name in differing(tensors(tmp_path, 0), tensors(tmp_path, 1)))


def test_webshop_smollm_from_rollouts_to_a_plain_adapter(catalogue, smollm_tokenizer, ginrl, tmp_path):
    short = [
        catalogue,
        "WebShopTask.max_episode_steps = 1",
        "Experiment.dev_episodes = 1",
        "Experiment.score_heldout = False",
    ]
    ginrl(
        "train",
        FARM.with_name("smollm_two_steps.gin"),
        "--dir",
        tmp_path,
        *flags(*short, "gigpo/Experiment.epochs = 1"),
    )
    ginrl("train", FARM.with_name("smollm_two_steps.gin"), "--dir", tmp_path, *flags(*short))
    steps = records(tmp_path, "learn/noise_std")
    assert len(steps) == 2 and max(step["learn/ratio_error"] for step in steps) < 1e-3
    assert any(step["learn/advantage_magnitude"] > 0 and step["learn/squared_gradient_norm"] > 0 for step in steps)
    last = tensors(tmp_path, 2, "gigpo")
    assert last["noise.steps"] == 2 and last["noise.sensitivity"].any() and not any(n.startswith("base.") for n in last)
    assert [r["epoch"] for r in records(tmp_path, "dev/mean_success") if r["phase"] == "gigpo"] == [0, 1, 2]
    assert_plain_peft_agrees(tmp_path, SMOLLM)


def test_the_small_noisy_shopper_has_the_published_method():
    def method(name):
        with ConfigRequest([name]).load().active(), gin.config_scope("gigpo"):
            experiment = Experiment()
            loop = [getattr(experiment, each) for each in ("group_size", "grad_clip", "l2_coeff", "sample_actions_val")]
            return vars(GiGPO()), asdict(ChannelNoise(1, 1)), LoRA().targets, loop

    assert method("webshop_smollm_noise") == method("webshop_qwen")


def test_webshop_smollm_clone_has_room_for_every_search_and_shows_the_first_result(catalogue, smollm_tokenizer):
    with ConfigRequest(["webshop_smollm_clone"], [catalogue]).load().active():
        experiment = Experiment()
        limits = [gin.query_parameter(f"LanguageAgent.max_{part}_tokens") for part in ("prompt", "response")]
        chat = Chat(smollm_tokenizer, Prompt(), *limits, stops=())
    env = experiment.task.make("train", experiment.script)
    longest = max(experiment.task.places("train"), key=lambda place: len(env.unwrapped.shop.goals[place].instruction))
    first, _ = env.reset(seed=longest)
    results, *_, info = env.step("")
    search = info[SCRIPTED_ACTION]
    click = env.step("")[-1][SCRIPTED_ACTION]
    [prompt] = chat.prompts([(results, [(first, search)], 1)])
    assert len(chat.responses([search])[0]) > 40 and len(prompt) < limits[0]
    assert click.removeprefix("click[").removesuffix("]").upper() in smollm_tokenizer.decode(prompt)
