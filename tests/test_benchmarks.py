"""The benchmarks compare like with like, count their work, and judge records by their targets. Nothing is timed."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from toy_runs import TINY_PPO, column

from benchmarks.acting import CONTEXT, ROWS, stepping
from benchmarks.default_config import FineTuning
from benchmarks.deployment import deployment
from benchmarks.gpu import gpu
from benchmarks.interfaces import write_data
from benchmarks.learning.__main__ import main as learning
from benchmarks.learning.curve import draw
from benchmarks.learning.curve import main as curve
from benchmarks.learning.figures import DOOR, FIGURES, Figure, flags
from benchmarks.learning.records import COMMITTED
from benchmarks.learning.scaled_pendulum import ScaledPendulum
from benchmarks.learning.tables import PAGE, filled
from benchmarks.learning.verdicts import misses
from benchmarks.long_context import collecting, sliding_update
from benchmarks.plain import PlainAgent, pad
from benchmarks.ppo import ours, their_model, theirs
from benchmarks.race import watch
from benchmarks.sampling import drawing, drawing_from_files
from benchmarks.table import print_table
from benchmarks.timing import peak_bytes, rate, rates
from benchmarks.workloads import CONTINUOUS, DISCRETE, SIZES, OneBatch, Size, episode, make_agent, storage_in, updating
from ginrl.data import Batch, OfflineDataset, ReplayBuffer
from ginrl.data.datasets.inspection import describe
from ginrl.experiments.cli import cli
from ginrl.experiments.experiment import Experiment
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.runtime.distributed import DistributedRuntime

TINY = Size(d_model=16, d_ff=16, heads=2, layers=1, d_head=8, windows=2, steps=20)


def trained(module):
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


def work_of_one_call(works, *_):
    """Stands in for `rates`, as if each call took a second."""
    return {name: work() for name, work in works.items()}


class Clock:
    """Time passes only in the works that it makes."""

    def __init__(self):
        self.now, self.calls = 0, ""

    def __call__(self):
        return self.now

    def work(self, name, units, seconds):
        seconds = iter(seconds)

        def call():
            self.now, self.calls = self.now + next(seconds), self.calls + name
            return units

        return call


def test_a_rate_counts_every_call_until_its_time_is_up():
    clock = Clock()
    assert rate(clock.work("a", 10, [1, 2, 5, 100]), clock, seconds=4) == 30 / 8


def test_works_are_warmed_up_and_then_timed_in_turns_and_the_median_counts():
    clock = Clock()
    works = {"a": clock.work("a", 60, [999, 999, 1, 30, 2]), "b": clock.work("b", 6, [999, 999, 3, 3, 6])}
    assert rates(works, 3, clock) == {"a": 30, "b": 2} and clock.calls == "ab" * 5


def test_the_peak_of_memory_is_of_what_is_held_at_once():
    def work():
        held = torch.ones(1000)
        for _ in range(3):
            torch.empty(500)
        return len(held)

    assert peak_bytes(work) == pytest.approx(4 * 1500, abs=16)


def test_a_table_is_markdown(capsys):
    print_table("part", iter([("a", {"steps": 1234.5, "x": 1.234}), ("b", {"steps": 99.94, "x": 0.5})]))
    assert (
        capsys.readouterr().out == "\n| part | steps | x |\n|---|---|---|\n| a | 1,234 | 1.23 |\n| b | 99.9 | 0.5 |\n"
    )


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_the_baseline_has_the_same_parameters_and_counts_the_same_steps(spaces):
    data, engine = OneBatch(spaces, TINY, ragged=True), DistributedRuntime()
    agent, plain = make_agent(spaces, TINY, data, engine), PlainAgent(spaces, TINY)
    assert trained(agent) == trained(plain)
    assert updating(agent, engine)() == plain.update(data.windows) == 16 + 20
    assert all(p.grad is not None and p.grad.isfinite().all() for p in plain.parameters() if p.requires_grad)


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_the_baseline_s_padded_batch_holds_the_steps_of_the_packed_one(spaces):
    windows = OneBatch(spaces, TINY, ragged=True).windows
    packed = Batch.pack(windows, spaces)
    observations, actions, rewards, ends, real = (column.numpy() for column in pad(windows, spaces))
    real = real.astype(bool)
    assert np.array_equal(observations[:, :-1][real], packed.observations["observation"][packed.rows])
    assert np.array_equal(actions[real], packed.actions) and np.array_equal(rewards[real], packed.rewards)
    assert np.argwhere(ends).tolist() == [[0, 15], [1, 19]]


def test_both_ways_to_sample_draw_sixteen_windows_of_64_steps(tmp_path):
    buffer = ReplayBuffer()
    buffer.open(storage_in(tmp_path))
    buffer.add([episode(DISCRETE, 200, np.random.default_rng(seed)) for seed in range(2)])
    assert drawing(buffer)() == drawing_from_files(list((tmp_path / "buffer").rglob("*.npz")))() == 16 * 64


def test_both_act_for_every_environment():
    agent = make_agent(DISCRETE, TINY, OneBatch(DISCRETE, TINY, False), DistributedRuntime())
    assert stepping(agent, 200)() == len(PlainAgent(DISCRETE, TINY).eval().act(ROWS, 200, CONTEXT)) == 8


@pytest.mark.parametrize(("size", "millions"), [("small", 1.05), ("reference", 11.3)])
def test_the_sizes_are_those_that_amago_was_measured_at(size, millions):
    with torch.device("meta"):
        assert trained(PlainAgent(DISCRETE, SIZES[size])) / 1e6 == pytest.approx(millions, rel=0.01)


@pytest.mark.parametrize(("size", "millions"), [("medium", 1), ("large", 10)])
def test_the_shipped_models_have_the_sizes_that_they_state(size, millions):
    with ConfigRequest(["online", f"models/{size}.gin"]).load().active():
        assert trained(Experiment().make_learner(CONTINUOUS)) / 1e6 == pytest.approx(millions, rel=0.15)


def test_the_default_config_s_workload_counts_the_updates_that_the_optimiser_takes(monkeypatch):
    monkeypatch.setattr("benchmarks.default_config.UPDATES", 3)
    work = FineTuning("Pendulum-v1", compile=False)
    before = work.optim.updates
    assert [work(), work()] == [3, 3] and work.optim.updates == before + 6


def test_the_long_context_workloads_count_their_steps():
    assert collecting(10_000)() == 8 * 20 and sliding_update(300)() == 300


def test_the_deployment_benchmark_counts_an_action_as_a_step(monkeypatch):
    pytest.importorskip("onnxscript", reason="needs the extra 'export'")
    monkeypatch.setattr("benchmarks.deployment.rates", work_of_one_call)
    row = dict(deployment(1, {"ppo": DISCRETE}))["ppo"]
    assert row == {"act": 1, "exported": 1, "act_batch": 64, "exported / act": 1, "act_batch / act": 64}


def test_the_gpu_benchmark_counts_the_same_real_steps_in_both_precisions(monkeypatch):
    monkeypatch.setattr("benchmarks.gpu.rates", work_of_one_call)
    rows = dict(gpu(1, TINY, matmul_scale=0))
    for windows, steps in (("full", 20 + 20), ("ragged", 16 + 20)):
        row = rows[f"{windows}, bf16, sdpa"]
        assert (row["steps/s"], row["float32"], row["peak GFLOP/s"]) == (steps, steps, 2 * 1024 * 512 * 2048 / 1e9)
        assert rows[f"{windows}, bf16, sdpa with cuDNN"] == row
    assert "acting on new shapes, bf16, sdpa with cuDNN" in rows and not torch.backends.cuda.cudnn_sdp_enabled()


def test_both_sides_of_the_ppo_benchmark_have_the_same_network_and_settings():
    pytest.importorskip("stable_baselines3")
    peer = their_model(0)
    with ConfigRequest(["learners/ppo.gin"], env="CartPole-v1").load().active():
        experiment = Experiment()
        ppo = experiment.make_learner(experiment.find_spaces())
    assert trained(ppo) == trained(peer.policy)
    assert (ppo.gamma, ppo.gae_lambda, ppo.clip) == (peer.gamma, peer.gae_lambda, peer.clip_range(1))
    assert (ppo.epochs, ppo.minibatch_size) == (peer.n_epochs, peer.batch_size)
    assert (ppo.value_coeff, ppo.entropy_coeff) == (peer.vf_coef, peer.ent_coef)
    assert (experiment.learning_rate, experiment.grad_clip) == (peer.learning_rate, peer.max_grad_norm)


def test_both_sides_of_the_ppo_benchmark_report_a_first_rollout_s_return(monkeypatch):
    pytest.importorskip("stable_baselines3")
    monkeypatch.setattr("benchmarks.ppo.STEPS", 64)
    assert [ours(0, 1), theirs(0, 1)] == pytest.approx([21, 21], abs=6)  # a random policy's


def test_a_figure_runs_what_it_needs_keeps_a_record_and_reports_a_miss(monkeypatch, tmp_path):
    tiny = ["train", str(TINY_PPO)]
    monkeypatch.setitem(FIGURES, "toy-base", Figure(tiny, seeds=(0,)))
    monkeypatch.setitem(FIGURES, "toy", Figure([*tiny, "--init", "{needed}"], 99, needs="toy-base", seeds=(1,)))
    first = CliRunner().invoke(learning, ["toy", "--out", str(tmp_path)])
    assert first.exit_code == 1 and "MISSES the target of 99" in first.output
    (phase,) = json.loads((tmp_path / "records/toy-seed1.json").read_text())["phases"].values()
    assert phase["dev"] == pytest.approx(column(tmp_path / "toy-seed1", "dev/mean_return"), rel=1e-4)
    assert phase["dev"][0] == max(column(tmp_path / "toy-base-seed0", "dev/mean_return"))
    shutil.rmtree(tmp_path / "toy-seed1")
    assert CliRunner().invoke(learning, ["toy", "--out", str(tmp_path)]).output == first.output
    assert not (tmp_path / "toy-seed1").exists()


def test_a_run_whose_checkpoints_are_all_rejected_is_a_miss_with_a_record_and_another_error_is_not(
    monkeypatch, tmp_path
):
    judged = flags("Experiment.task = @Judged()", "Judged.scores = (None, None, None)")
    monkeypatch.setitem(FIGURES, "toy", Figure(["train", str(TINY_PPO), *judged], mean_targets={"mean_return": 0}))
    result = CliRunner().invoke(learning, ["toy", "--seed", "0", "--out", str(tmp_path)])
    assert result.exit_code == 1 and "train rejected" in result.output and "no mean is judged" in result.output
    phase = json.loads((tmp_path / "records/toy-seed0.json").read_text())["phases"]["train"]
    dev = column(tmp_path / "toy-seed0", "dev/mean_return")
    assert len(dev) == 3 and phase["dev"] == pytest.approx(dev, rel=1e-4)
    assert phase["rejected"]["mean_return"] == phase["dev"][-1] and phase["env_steps"] == 40 and "heldout" not in phase

    monkeypatch.setitem(FIGURES, "typo", Figure(["train", str(TINY_PPO), *flags("PPO.clipp = 0.1")]))
    assert "This failed" in CliRunner().invoke(learning, ["typo", "--out", str(tmp_path)]).output
    assert not (tmp_path / "records/typo-seed0.json").exists()


def write_record(folder, name, seed, heldout, dev=(0,), **more_scores):
    """A record of a figure whose pretrained weights score 1000, and whose last score 100 under the selected."""
    phases = {
        "pretrain": {"heldout": {"mean_return": 1000, **more_scores}, "dev": [0], "data_return": 900.4, "updates": 9},
        "finetune": {
            "heldout": {"mean_return": heldout, **more_scores},
            "heldout_last": {"mean_return": heldout - 100, **more_scores},
            "dev": dev,
            "dev_steps": [5000 * index for index in range(len(dev))],
        },
    }
    record = {"command": shlex.join(FIGURES[name].command(seed)), "cpu_seconds": 90, "phases": phases}
    (folder / "records").mkdir(exist_ok=True)
    (folder / f"records/{name}-seed{seed}.json").write_text(json.dumps(record))


def judge(folder, *names):
    folders = [word for flag in ("--out", "--data", "--d3rlpy") for word in (flag, str(folder))]
    return CliRunner().invoke(learning, [*names, *folders])


@pytest.mark.parametrize(
    ("scores", "peer", "missed"),
    [
        ((2560, 3520, 3520), 3200, []),
        ((2559, 3600, 3600), 3200, ["the floor of 2560 on mean_return"]),
        ((3100, 3200, 3270), 2000, ["the target of 3200"]),
        ((3200, 3200, 3200), 3201, ["the best peer's 3201"]),
    ],
)
def test_a_mean_is_held_to_its_target_and_its_best_peer_and_each_seed_to_four_fifths(tmp_path, scores, peer, missed):
    for seed, score in enumerate(scores):
        write_record(tmp_path, "hopper", seed, score, dev=[1000, 500, 3200, 1400, 3300])
    write_record(tmp_path, "hopper-d3rlpy-sac", 0, peer)
    write_record(tmp_path, "hopper-d3rlpy-iql", 0, 1200)
    result = judge(tmp_path, "hopper", "hopper-d3rlpy-sac", "hopper-d3rlpy-iql")
    assert re.findall("MISSES (.*)", result.output) == missed and result.exit_code == bool(missed)
    assert f"(last {scores[0] - 100}, dev from 1000, lowest 500, deepest dip 1800)" in result.output


def test_the_door_needs_its_success_as_well_as_its_return(tmp_path):
    for seed in range(3):
        write_record(tmp_path, "door", seed, 2000, mean_success=0.8)
    result = judge(tmp_path, "door")
    assert re.findall("MISSES (.*)", result.output) == ["the target of 0.95"] and result.exit_code == 1


def test_a_fifth_under_a_negative_target_is_further_from_zero():
    figure = Figure([], mean_targets={"mean_return": -200})
    records = [{"phases": {"pretrain": {"heldout": {"mean_return": score}}}} for score in (-240, -241)]
    assert [misses(figure, record) for record in records] == [[], ["the floor of -240 on mean_return"]]


def test_one_task_under_its_target_is_a_miss_though_the_mean_is_over():
    heldout = {"mean_return": 0.85, "easy/mean_return": 1.0, "hard/mean_return": 0.7, "hard/mean_length": 0.1}
    record = {"phases": {"finetune": {"heldout": heldout}}}
    assert misses(Figure([], 0.8, per_task=True), record) == ["the target of 0.8 on hard"]


def test_a_target_can_be_a_multiple_of_the_data_s_return():
    phases = [{"heldout": {"mean_return": score}, "data_return": 4.5} for score in (9.0, 8.9)]
    found = [misses(Figure([], times_data=2), {"phases": {"finetune": phase}}) for phase in phases]
    assert found == [[], ["2 times the data's 4.5"]]


def test_pretraining_can_have_a_target_of_its_own():
    record = {"phases": {name: {"heldout": {"mean_return": score}} for name, score in [("first", 0.45), ("last", 0.8)]}}
    found = [misses(Figure([], 0.55, first_target=target), record) for target in (0.45, 0.46)]
    assert found == [[], ["the first phase's target of 0.46"]]


def test_a_page_s_tables_and_the_curve_show_what_the_records_hold(tmp_path):
    for seed, score in enumerate((3000, 3100, 3500)):
        write_record(tmp_path, "hopper", seed, score, dev=[1000, 1000 - 100 * seed, 3000])
    for name, score in {"scratch": -7.126, "d3rlpy-sac": 2000, "d3rlpy-iql": 1200}.items():
        write_record(tmp_path, f"hopper-{name}", 0, score)
    page = """
| name | data | pretrained | heldout | last | target | from scratch | d3rlpy | CPU minutes |
|---|---|---|---|---|---|---|---|---|
| `hopper` |{}
| `door` | has no record | | | | | | | |

| name | heldout | what |
|---|---|---|
| `hopper-scratch` |{}
"""
    before = page.format(" stale | | | | 3000 | | | |", " | stays |")
    hopper = " 900 | 1000, 1000, 1000 | 3000, 3100, 3500 | 2900, 3000, 3400 | 3000 | −7.13 | 2000 | 1.5 |"
    assert filled(before, tmp_path / "records") == page.format(hopper, " −7.13 | stays |")

    records = ["--records", str(tmp_path / "records")]
    drawn = {line.get_label(): line for line in draw("hopper", tmp_path / "records").axes[0].lines}
    assert len(drawn) == 7 and {"ginrl from scratch", "d3rlpy's IQL", "d3rlpy's SAC"} <= drawn.keys()
    assert drawn["ginrl, 3 seeds"].get_xydata().tolist() == [[0, 1000], [5000, 1000], [10000, 3000]]
    assert drawn["the data"].get_ydata()[0] == 900.4
    CliRunner().invoke(curve, ["hopper", "--out", str(tmp_path / "curve.svg"), *records])
    assert ">online steps<" in (tmp_path / "curve.svg").read_text()


def test_the_copy_without_velocities_differs_in_nothing_else(tmp_path):
    source = tmp_path / "data/control/hopper_medium.hdf5"
    source.parent.mkdir(parents=True)
    with h5py.File(source, "w") as file:
        file.update(observations=np.arange(22).reshape(2, 11), rewards=[3, 4])
    assert judge(tmp_path, "hopper-no-velocity-data").exit_code == 0
    with h5py.File(tmp_path / "hopper-no-velocity-data-seed0" / source.name) as copy:
        assert copy["observations"][:].tolist() == [[0, 1, 2, 3, 4], [11, 12, 13, 14, 15]]
        assert copy["rewards"][:].tolist() == [3, 4]


def test_the_scaled_pendulum_reports_each_episode_s_return_in_pendulum_s_units():
    scaled, plain = ScaledPendulum(1000), gym.make("Pendulum-v1")
    for seed in range(2):
        scaled.reset(seed=seed)
        plain.reset(seed=seed)
        steps = [scaled.step([1.0]) for _ in range(3)]
        rewards = np.array([plain.step([1.0])[1] for _ in range(3)])
        assert [step[1] for step in steps] == pytest.approx(1000 * rewards)
        assert steps[-1][4]["unscaled_return"] == pytest.approx(rewards.sum())


def test_the_door_s_demonstrations_hold_the_installed_environment_s_rewards():
    """The reward for reaching the handle has changed its sign under one id, which moves these by about 0.1."""
    pytest.importorskip("gymnasium_robotics", reason="needs the robotics extra")
    path = Path(DOOR.data.format(data=os.environ.get("GINRL_TEST_DATA", ""))) / "data/main_data.hdf5"
    if not path.exists():
        pytest.skip("needs Minari's door under GINRL_TEST_DATA")
    with h5py.File(path) as file, gym.make(DOOR.env) as env:
        episode = file["episode_0"]
        start = {key: episode.attrs[f"options/initial_state_dict/{key}"] for key in ("qpos", "qvel", "door_body_pos")}
        env.reset(options={"initial_state_dict": {key: value.astype(float) for key, value in start.items()}})
        rewards = [env.step(action)[1] for action in episode["actions"][:20]]
        assert rewards == pytest.approx(episode["rewards"][:20], abs=0.002)


def test_each_committed_record_is_of_its_figure_s_present_command():
    commands = {path.stem: json.loads(path.read_text())["command"] for path in COMMITTED.glob("*.json")}
    assert "quickstart-seed0" in commands
    for stem, command in commands.items():
        name, _, seed = stem.rpartition("-seed")
        assert command == shlex.join(FIGURES[name].command(int(seed)))


def test_the_results_page_shows_the_committed_records():
    page = PAGE.read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z0-9.-]+)`", page, re.MULTILINE)) <= FIGURES.keys()
    assert page == filled(page, COMMITTED), "run `python -m benchmarks.learning.tables`"


def test_every_figure_has_a_command_that_loads():
    for command, *words in (figure.words for figure in FIGURES.values()):
        if command == "train":
            given = cli.commands["train"].make_context("train", words).params
            assert ConfigRequest(given["configs"], given["bindings"]).load().flat()


def test_the_interfaces_benchmark_has_the_same_steps_in_every_format(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = np.mean([episode.rewards.sum() for episode in write_data(600)])
    for suffix in ("h5", "csv", "parquet"):
        found = describe(OfflineDataset(f"data.{suffix}"))
        assert (found["episodes"], found["steps"]) == (3, 600)
        assert found["mean_return"] == pytest.approx(expected, abs=1)  # a trajectory lacks its timeout's last step


def test_the_race_counts_a_child_s_time_and_stops_at_the_first_score_of_3000():
    child = "import time\nwhile time.process_time() < 0.2: pass"
    lines = "\n".join(json.dumps({"dev/mean_return": score}) for score in (-5.5, 3000.5))
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]); print({lines!r}, flush=True)"
    row = watch([sys.executable, "-c", f"{program}; import signal; signal.pause()"], cutoff=60)
    assert row["CPU s to 3000"] >= 0.18 and row["best"] == row["best by 30 s"] == 3000.5
    assert watch([sys.executable, "-c", "while True: pass"], cutoff=0.01)["CPU s to 3000"] == np.inf
