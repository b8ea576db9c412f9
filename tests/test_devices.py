"""What a CPU can tell of training on a GPU. Each run is also made on a real card, where there is one."""

import json
import sys
from types import ModuleType

import pytest
import torch
from torch import nn
from toy_card import CARD, Card
from toy_runs import FARM, TINY, TINY_PPO, column, differing, tensors

from ginrl.agent.learner import set_training
from ginrl.data import UserError
from ginrl.encoders import GRUTrajEncoder
from ginrl.encoders.attention import choose_backend
from ginrl.experiments import load_policy, train
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.metrics.logger import MetricsLogger, Progress
from ginrl.experiments.run import started
from ginrl.experiments.runtime import distributed

GRU = ["Experiment.traj_encoder_type = @GRUTrajEncoder", "GRUTrajEncoder:\n d_hidden = 8\n d_output = 8"]
PIXELS = ["import toy_models", "GymTask.env_id = @Blinker", "Experiment.tstep_encoder_type = @CNNTstepEncoder"]
LANGUAGE = [
    "clone/Experiment:\n train_scenarios_per_epoch = 4\n train_batches_per_epoch = 1",
    "gigpo/Experiment:\n train_scenarios_per_epoch = 2",
    "Experiment:\n dev_episodes = 2\n heldout_episodes = 2",
]
RUNS = {
    "transformer": (TINY, ["TformerTrajEncoder.sigma_reparam = True", "GymTask.env_id = @Lever"]),
    "frozen gru": (TINY, [*GRU, "Experiment.freeze = ['traj_encoder']"]),
    "cnn": (TINY, PIXELS),
    "ppo": (TINY_PPO, ["GymTask.env_id = @Lever"]),
    "ppo with a gru": (TINY_PPO, GRU),
    "language": (FARM, LANGUAGE),
}
each_run = pytest.mark.parametrize("name", RUNS)


def train_and_resume(name, folder, *more):
    config, bindings = RUNS[name]
    phase = "gigpo" if config == FARM else "train"
    for epochs in (1, 2):
        last = ["Experiment.select = 'last'", "Experiment.val_interval = 1", f"{phase}/Experiment.epochs = {epochs}"]
        assert train(config, [*bindings, *more, *last], folder)["phases"][phase]["epochs"] == epochs
    assert None not in column(folder, "learn/loss")
    return tensors(folder, 1, phase), tensors(folder, 2, phase)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["no", "bf16", "fp16"])
@each_run
def test_a_run_on_a_gpu_learns_resumes_and_loads_on_the_cpu(name, precision, tmp_path):
    before, after = train_and_resume(name, tmp_path, f"Experiment.mixed_precision = '{precision}'")
    assert differing(before, after) or precision == "fp16"  # whose first updates are skipped while its scale settles
    assert all(value.isfinite().all() for value in after.values())
    policy = load_policy(tmp_path)
    assert policy.act(policy.observation_space.sample(), greedy=True) is not None


@each_run
def test_no_tensor_is_left_on_the_wrong_device(name, tmp_path, monkeypatch):
    class CpuGenerator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls)

    if name == "language":
        import peft  # noqa: F401  (slow to import under the mode)
    monkeypatch.setattr(distributed.Accelerator, "device", CARD)
    monkeypatch.setattr(torch, "Generator", CpuGenerator)
    with Card():
        before, after = train_and_resume(name, tmp_path)
    assert differing(before, after)
    assert json.loads((tmp_path / "run.json").read_text())["device"] == "mps"


@pytest.mark.parametrize(
    "mistake",
    [lambda x: x + torch.ones(2), lambda x: x.numpy(), lambda x: nn.Linear(2, 2)(x), lambda x: torch.ones(3)[x.long()]],
)
def test_the_stand_in_for_a_card_catches_mistakes(mistake):
    with Card():
        x = torch.ones(2).to(CARD)
        assert nn.Linear(2, 2).to(CARD)(x[torch.arange(2)] + torch.tensor(1.0)).device == CARD
        with pytest.raises(RuntimeError, match="card"):
            mistake(x)


def test_metrics_leave_a_card_before_they_become_float64():
    logger = MetricsLogger("train", Progress(), [])
    with Card(has_float64=False):
        logger.note_update({"loss": torch.full((), 2.0, device=CARD)})
        logger.log_updates(skipped=0)
    assert logger.latest["learn/loss"] == 2


def test_a_frozen_gru_stays_in_the_mode_in_which_cudnn_has_a_backward_pass():
    encoder = GRUTrajEncoder(2, 4, 4, 1, 4).requires_grad_(False)
    set_training(encoder)
    assert encoder.gru.training and not encoder.training


def test_the_gru_runs_in_float32_under_autocast():
    encoder, seen = GRUTrajEncoder(2, 4, 4, 1, 4), []
    encoder.gru.register_forward_hook(lambda _, x, y: seen.append((torch.is_autocast_enabled("cpu"), y[1].dtype)))
    x, time = torch.ones(3, 2, dtype=torch.bfloat16), torch.arange(3)
    with torch.autocast("cpu", torch.bfloat16):
        encoder(x, time, (3,))
        encoder.step(x, time, encoder.new_memory(3), torch.arange(3))
    assert seen == [(False, torch.float32)] * 2


def test_a_package_named_flash_attn_is_only_chosen_if_it_has_the_kernels(monkeypatch):
    def choose(wanted):
        return choose_backend.__wrapped__(wanted, torch.device("cuda"), torch.bfloat16, 64, False)

    package = ModuleType("flash_attn")
    monkeypatch.setitem(sys.modules, "flash_attn", package)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    assert choose("auto") == "torch_varlen"
    with pytest.raises(UserError, match="pip install --no-build-isolation"):
        choose("flash_attn")
    package.flash_attn_varlen_qkvpacked_func = package.flash_attn_with_kvcache = print
    assert choose("auto") == "flash_attn"


@pytest.mark.parametrize(
    "capability, on_cpu, precision",
    [(None, False, "no"), (None, True, "bf16"), ((7, 5), True, "no"), ((8, 0), False, "bf16")],
)
def test_the_large_configs_use_bf16_on_a_processor_that_has_it(capability, on_cpu, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: on_cpu)
    for name in ("pokemon_small_rl", "webshop_smollm"):
        assert ConfigRequest([name]).load().value("Experiment.mixed_precision") == "auto"
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert distributed._best_precision(capability is not None) == precision


def test_a_run_can_leave_a_visible_gpu_alone_and_the_next_can_take_it(monkeypatch):
    monkeypatch.delenv("ACCELERATE_USE_CPU", raising=False)
    monkeypatch.setattr(distributed.PartialState, "default_device", CARD)

    def device(*bindings):
        with started(ConfigRequest([TINY], bindings).load()) as (_, runtime):
            return runtime.device.type

    try:
        assert [device(f"Run.device = {name!r}") for name in ("cpu", "auto", "cpu")] == ["cpu", CARD.type, "cpu"]
    finally:
        distributed.AcceleratorState._reset_state(True)


def test_a_run_that_asks_for_a_missing_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UserError, match="Run.device = 'cuda', but"):
        train(TINY, {"Run.device": "cuda"}, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_run_switches_cudnn_s_attention_off():
    torch.backends.cuda.enable_cudnn_sdp(True)
    distributed.DistributedRuntime()
    assert not torch.backends.cuda.cudnn_sdp_enabled()
