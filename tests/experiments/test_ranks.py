"""Two real processes on the CPU, joined over the loopback interface."""

import json
import shutil
import socket

import pytest
import torch
from toy_ranks import learn, learn_language, learn_ppo, search_and_replay
from toy_runs import FARM, TINY, TINY_PPO, differing, flags, python, records, stored, tensors

from ginrl.data import UserError
from ginrl.experiments.runtime.distributed import DistributedRuntime


def launch(*arguments, on_cards=False):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = ["--multi_gpu", "--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", port]
    cpu = {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    return python("-m", "accelerate.commands.launch", *options, *arguments, **({} if on_cards else cpu))


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    result = launch(TINY.with_name("toy_ranks.py"), folder)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture(scope="module")
def ranks(out):
    seen = [torch.load(out / f"{rank}.pt") for rank in (0, 1)]
    assert [each["ranks"] for each in seen] == [2, 2]
    return seen


def test_two_unequal_halves_give_the_whole_batch_s_gradient_and_statistics(ranks, tmp_path):
    engine = DistributedRuntime()
    engine.device = torch.device("cpu")
    whole = learn(engine, slice(None), tmp_path, 0)
    assert [each["steps"] for each in (*ranks, whole)] == [5, 21, 26]
    assert whole["first"]["value_norm.mu"].any() and whole["first"]["tstep_encoder.input_norm.mu"].any()
    for each in ranks:
        torch.testing.assert_close(each["gradient"], whole["gradient"], rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(each["first"], whole["first"])


def test_under_a_loss_scale_a_rank_with_no_loss_takes_the_other_s_gradient(ranks):
    assert [each["scaled_gradient"] for each in ranks] == [3.0, 3.0]


def test_a_compiled_update_weighs_the_ranks_by_their_steps(ranks):
    expected = {"loss": 5, "grad_norm": 5, "learning_rate": 0.1, "weight": 0.9, "eager": False}
    assert [each["compiled"] for each in ranks] == [pytest.approx(expected)] * 2


def test_the_ranks_weights_stay_identical(ranks):
    assert ranks[0]["updates"] == 50 and differing(ranks[0]["first"], ranks[0]["last"])
    assert not differing(ranks[0]["last"], ranks[1]["last"])


def test_ppo_on_two_ranks_makes_the_updates_of_one(ranks):
    engine = DistributedRuntime()
    engine.device = torch.device("cpu")
    assert ranks[0]["ppo"]["updates"] == 6 and not differing(ranks[0]["ppo"], ranks[1]["ppo"])
    torch.testing.assert_close(ranks[0]["ppo"], learn_ppo(engine), rtol=1e-3, atol=1e-4)


def test_a_language_agent_on_two_ranks_has_the_adapter_and_the_noise_of_one(ranks):
    engine = DistributedRuntime()
    engine.device = torch.device("cpu")
    assert ranks[0]["language"]["noise.sensitivity"].all() and not differing(ranks[0]["language"], ranks[1]["language"])
    torch.testing.assert_close(ranks[0]["language"], learn_language(engine), rtol=1e-3, atol=1e-4)


def test_each_rank_collects_its_own_episodes_and_only_the_first_writes(ranks, out):
    assert ranks[0]["written"] and not ranks[1]["written"]
    assert ranks[0]["summary"] == ranks[1]["summary"] and ranks[0]["summary"]["train"]["dev"]["episodes"] == 3
    episodes = stored(out / "run/buffer/fifo")
    assert sum(map(len, episodes)) == 80 and len({t.scenario for t in episodes}) == len(episodes)


def test_two_ranks_find_the_failures_that_one_finds_and_keep_one_penalty(ranks, out, tmp_path):
    alone, found = search_and_replay(tmp_path)["search"]["scenarios"], "scenarios/failures.jsonl"
    assert ranks[0]["safe"] == ranks[1]["safe"] and ranks[0]["safe"]["search"]["scenarios"] == alone
    assert (out / "safe" / found).read_text() == (tmp_path / found).read_text()
    assert alone["searched"] == 20 and alone["records"] and ranks[0]["safe"]["tune"]["scenarios"]["offset"]


def test_weights_that_no_seed_reaches_are_the_same_on_all_ranks(ranks):
    assert "tstep_encoder.mask" in ranks[0]["numpy"] and not differing(ranks[0]["numpy"], ranks[1]["numpy"])


def test_the_first_rank_s_metrics_decide_when_all_stop(ranks):
    assert [each["epochs"] for each in ranks] == [2, 2]


def test_a_parameter_that_no_rank_uses_does_not_decay(ranks):
    for each in ranks:
        assert differing(each["decay"]["before"], each["decay"]["after"]) == {"0.weight", "0.bias"}


def test_ranks_with_separate_folders_are_refused_at_the_start(ranks, out):
    assert all(f"process 1 has {out / 'apart-1'}" in each["refusal"] for each in ranks)
    assert not list(out.glob("apart-*"))


def test_a_rank_waits_for_as_long_as_another_s_environments_may_hang(ranks):
    assert [each["timeout"] for each in ranks] == [3600 + 4 * 100] * 2


@pytest.mark.cuda
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("config", [TINY, TINY_PPO, FARM], ids=["agent", "ppo", "language"])
def test_a_run_on_two_cards_trains_and_resumes(config, tmp_path):
    phase = "gigpo" if config == FARM else "train"
    for epochs in (1, 2):
        bindings = flags("Experiment.mixed_precision = 'auto'", f"{phase}/Experiment.epochs = {epochs}")
        result = launch("-m", "ginrl.experiments", "train", config, *bindings, "--dir", tmp_path, on_cards=True)
        assert result.returncode == 0, result.stderr
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["ranks"] == 2 and record["device"].startswith("cuda")
    assert differing(tensors(tmp_path, 1, phase), tensors(tmp_path, 2, phase))


def test_the_command_resumes_on_two_ranks(out, tmp_path):
    folder = shutil.copytree(out / "run", tmp_path / "run")
    result = launch("-m", "ginrl.experiments", "train", "--dir", folder, "-b", "Experiment.epochs = 3")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("The run is in") == 1
    assert [(r["updates"], r["env_steps"]) for r in records(folder, "learn/loss")] == [(2, 40), (4, 80), (6, 120)]
    assert json.loads((folder / "run.json").read_text())["resumes"][0]["ranks"] == 2


def test_a_mistake_that_only_one_rank_meets_ends_both(tmp_path):
    bindings = flags("GymTask.env_id = @Faulty", "Faulty.fault = 'nan'", "Faulty.first_seed = 1")  # rank 1's scenario
    result = launch("-m", "ginrl.experiments", "train", TINY, *bindings, "--dir", tmp_path)
    assert result.returncode != 0 and "Error: The environment Faulty (seed 1, step 2)" in result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU accelerate would wait for the other process")
def test_processes_that_accelerate_did_not_join_are_refused(monkeypatch):
    DistributedRuntime()
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match="Run.device = 'cpu'"):
        DistributedRuntime()
