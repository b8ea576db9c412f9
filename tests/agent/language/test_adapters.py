import json
import shutil
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from toy_language import NARROW, WORDS
from toy_trial import Trial

from ginrl.agent.language import PretrainedLoRA, PretrainedModel, RandomModel
from ginrl.agent.language.adapters import CONFIG, WEIGHTS
from ginrl.data import UserError

peft = pytest.importorskip("peft", reason="needs the language extra")
TOKENS = torch.tensor([[5, 6, 7, 1, 3]])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A base model, and an adapter that peft alone made for it, with its logits."""
    folder = tmp_path_factory.mktemp("saved")
    Trial(lora_type=None).agent.export(folder)
    config = peft.LoraConfig(
        r=2,
        lora_alpha=7,
        use_rslora=True,
        lora_dropout=0.3,
        rank_pattern={"down_proj": 3},
        target_modules=["q_proj", "down_proj"],
        init_lora_weights=False,
    )
    model = peft.get_peft_model(PretrainedModel(str(folder / "base")).model(None), config).eval()
    model.save_pretrained(folder / "adapter")
    return folder, model(TOKENS).logits.detach()


@pytest.fixture
def adapter(saved, tmp_path):
    return shutil.copytree(saved[0] / "adapter", tmp_path / "adapter")


@pytest.fixture
def load(saved, adapter):
    return lambda: PretrainedLoRA(str(adapter)).wrap(PretrainedModel(str(saved[0] / "base")).model(None))


def edit(adapter, **settings):
    (adapter / CONFIG).write_text(json.dumps(json.loads((adapter / CONFIG).read_text()) | settings))


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize("target", ["lm_head", "embed_tokens"])
def test_an_adapter_may_target_the_layers_that_peft_stores_whole(saved, tmp_path, target):
    base = partial(PretrainedModel, str(saved[0] / "base"))
    config = peft.LoraConfig(r=2, target_modules=["q_proj", target], init_lora_weights=False)
    model = peft.get_peft_model(base().model(None), config).eval()
    model.save_pretrained(tmp_path)
    assert any("base_layer" in name for name in load_file(tmp_path / WEIGHTS))
    trial = Trial(model_type=base, lora_type=partial(PretrainedLoRA, str(tmp_path)), randomise=False)
    torch.testing.assert_close(trial.agent.network.model(TOKENS).logits, model(TOKENS).logits)
    assert trial.step()[0]["ratio_error"] < 1e-5


def test_an_agent_starts_with_the_adapter_s_output_and_trains_it(saved, caplog):
    folder, logits = saved
    model, lora = partial(PretrainedModel, str(folder / "base")), partial(PretrainedLoRA, str(folder / "adapter"))
    trial = Trial(model_type=model, lora_type=lora, randomise=False)
    torch.testing.assert_close(trial.agent.network.model(TOKENS).logits, logits)
    assert trial.step()[0]["ratio_error"] < 1e-5 and not caplog.records
    assert (trial.agent.network.model(TOKENS).logits - logits).abs().max() > 1e-3


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_the_published_adapter_s_config_is_accepted_and_another_base_gets_a_warning(shared, tmp_path, caplog):
    Trial(lora_type=None).agent.export(tmp_path)
    source = PretrainedModel(str(tmp_path / "base"))
    shutil.copy(shared / "reference/webshop_adapter_config.json", tmp_path / CONFIG)
    made = peft.get_peft_model(source.model(None), peft.LoraConfig.from_pretrained(tmp_path))
    save_file(peft.get_peft_model_state_dict(made, save_embedding_layers=False), tmp_path / WEIGHTS)
    assert PretrainedLoRA(str(tmp_path)).wrap(source.model(None)).peft_config["default"].r == 64
    assert "was trained on Qwen/Qwen2.5-1.5B-Instruct" in caplog.text


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"peft_type": "IA3"}, "does not describe a LoRA"),
        ({"use_dora": True}, "use_dora = True"),
        ({"bias": "all"}, "bias = all"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "megatron_config"),
        ({"r": 4}, r"\(2, 32\) there, \(4, 32\) here"),
        ({"r": "two"}, "does not suit"),
        ({"target_modules": ["nonesuch"]}, "does not suit"),
        ({"target_modules": ["down_proj"]}, "absent here"),
        ({"target_modules": ["q_proj", "k_proj", "down_proj"]}, "absent there"),
    ],
)
def test_settings_that_would_change_the_output_are_refused(settings, cause, adapter, load):
    edit(adapter, **settings)
    with pytest.raises(UserError, match=cause):
        load()


def test_damaged_missing_and_pickled_files_are_refused(adapter, load):
    weights = load_file(adapter / WEIGHTS)
    save_file({name: weight * torch.nan for name, weight in weights.items()}, adapter / "other")
    (adapter / "other").replace(adapter / WEIGHTS)
    with pytest.raises(UserError, match="finite"):
        load()
    (adapter / WEIGHTS).write_bytes((adapter / WEIGHTS).read_bytes()[:-9])
    with pytest.raises(UserError, match="damaged"):
        load()
    (adapter / WEIGHTS).unlink()
    torch.save(weights, adapter / "adapter_model.bin")
    with pytest.raises(UserError, match="pickle"):
        load()
    (adapter / CONFIG).write_text("{")
    with pytest.raises(UserError, match="not JSON"):
        load()
    shutil.rmtree(adapter)
    with pytest.raises(UserError, match="Set PretrainedLoRA.folder"):
        load()
    with pytest.raises(UserError, match="Bind PretrainedLoRA.folder"):
        Trial(lora_type=PretrainedLoRA)


def test_a_wider_model_is_refused_with_the_name_of_the_right_one(adapter):
    wider = partial(RandomModel, WORDS, config=NARROW | {"hidden_size": 64})
    with pytest.raises(UserError, match="do not fit this model.*trained on, .*base"):
        Trial(model_type=wider, lora_type=partial(PretrainedLoRA, str(adapter)))
