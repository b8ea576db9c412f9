"""The benchmarks compare like with like, and still run. Nothing here is timed."""

import json
import os
import re
import shlex
import shutil
from contextlib import closing
from pathlib import Path

import click
import gymnasium as gym
import h5py
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from toy_runs import TINY_PPO, column

from benchmarks.acting import CONTEXT, ROWS, stepping
from benchmarks.default_config import CONFIG, FineTuning, steps_per_update
from benchmarks.deployment import deployment
from benchmarks.gpu import gpu
from benchmarks.learning.__main__ import main as learning
from benchmarks.learning.curve import draw
from benchmarks.learning.curve import main as curve
from benchmarks.learning.figures import DOOR, FIGURES, Figure, flags
from benchmarks.learning.records import COMMITTED
from benchmarks.learning.scaled_pendulum import ScaledPendulum
from benchmarks.learning.tables import main as tables
from benchmarks.learning.verdicts import misses
from benchmarks.loading import main as loading
from benchmarks.long_context import collecting, sliding_update
from benchmarks.plain import PlainAgent
from benchmarks.ppo import ours, theirs
from benchmarks.released import Version, extract_release, source_file
from benchmarks.workloads import CONTINUOUS, DISCRETE, SIZES, OneBatch, Size, make_agent, updating
from ginrl.experiments.cli import cli
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.runtime.distributed import DistributedRuntime

TINY = Size(d_model=16, d_ff=16, heads=2, layers=1, d_head=8, windows=2, steps=20)


def trained(module):
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("spaces", [DISCRETE, CONTINUOUS], ids=["discrete", "continuous"])
def test_the_baseline_has_the_same_parameters_and_counts_the_same_steps(spaces):
    data, engine = OneBatch(spaces, TINY, ragged=True), DistributedRuntime()
    agent, plain = make_agent(spaces, TINY, data, engine), PlainAgent(spaces, TINY)
    assert trained(agent) == trained(plain)
    assert updating(agent, engine)() == plain.update(data.windows) == 16 + 20
    assert all(p.grad is not None and p.grad.isfinite().all() for p in plain.parameters() if p.requires_grad)


def test_both_act_for_every_environment():
    agent = make_agent(DISCRETE, TINY, OneBatch(DISCRETE, TINY, False), DistributedRuntime())
    assert stepping(agent, 200)() == len(PlainAgent(DISCRETE, TINY).eval().act(ROWS, 200, CONTEXT)) == 8


@pytest.mark.parametrize(("size", "millions"), [("small", 1.05), ("reference", 11.3)])
def test_the_sizes_are_those_that_amago_was_measured_at(size, millions):
    with torch.device("meta"):
        assert trained(PlainAgent(DISCRETE, SIZES[size])) / 1e6 == pytest.approx(millions, rel=0.01)


def test_the_default_config_s_workload_takes_updates_of_256_steps(monkeypatch):
    monkeypatch.setattr("benchmarks.default_config.UPDATES", 3)
    work = FineTuning(CONFIG, "Pendulum-v1", ("finetune/Agent.compile = False",))
    before = work.learner.actor.mlp.output.weight.clone()
    assert [work(), work()] == [3, 3] and not torch.equal(work.learner.actor.mlp.output.weight, before)
    assert steps_per_update(CONFIG, "Pendulum-v1") == steps_per_update(f"v1/{CONFIG}", "Pendulum-v1") == 256


def test_the_long_context_workloads_count_their_steps():
    assert collecting(10_000)() == 8 * 20 and sliding_update(300)() == 300


def test_a_workload_runs_on_the_released_commit(tmp_path):
    try:
        extract_release(tmp_path)
    except click.ClickException:
        pytest.skip("needs the git history")
    with closing(Version(tmp_path, tmp_path)) as released:
        assert Path(released.call(source_file)).is_relative_to(tmp_path)
        assert released.call(steps_per_update, CONFIG, "CartPole-v1") == 256
        assert released.build(collecting, 100).rate() > 0


def test_without_git_history_the_comparison_says_what_it_needs(tmp_path):
    with pytest.raises(click.ClickException, match="released commit 9ca5847.*git clone"):
        extract_release(tmp_path, repository=tmp_path)


def test_the_deployment_benchmark_gives_both_ratios():
    pytest.importorskip("onnxscript", reason="needs the extra 'export'")
    row = dict(deployment(1, {"ppo": DISCRETE}))["ppo"]
    assert row["exported / act"] == row["exported"] / row["act"] > 0
    assert row["act_batch / act"] == row["act_batch"] / row["act"] > 0


def test_the_gpu_benchmark_runs_on_any_device():
    rows = dict(gpu(1, TINY, matmul_scale=0))
    assert {"full, bf16, sdpa", "ragged, bf16, sdpa"} <= rows.keys()
    assert all(value > 0 for row in rows.values() for value in row.values())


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
        "pretrain": {"heldout": {"mean_return": 1000, **more_scores}, "dev": [0], "data_return": 900.4},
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
        ((2400, 3300, 3300), 3000, []),
        ((2399, 3400, 3400), 3000, ["the floor of 2400 on mean_return"]),
        ((2900, 3000, 3070), 2000, ["the target of 3000"]),
        ((3000, 3000, 3000), 3001, ["the best peer's 3001"]),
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
    assert re.findall("MISSES (.*)", result.output) == ["the target of 0.85"] and result.exit_code == 1


@pytest.mark.parametrize("scores, missed", [((0.0, 0.1, 0.08), False), ((0.0, 0.1, 0.02), True)])
def test_an_arm_s_mean_is_held_to_a_gain_over_its_base(tmp_path, scores, missed):
    write_record(tmp_path, "driving-base", 0, 0, mean_ses=-0.1)
    for seed, score in enumerate(scores):
        write_record(tmp_path, "driving-naive", seed, 0, mean_ses=score)
    result = judge(tmp_path, "driving-naive")
    assert f"{'MISSES' if missed else 'reaches'} a gain of 0.15 on -0.1, which is 0.05" in result.output
    assert result.exit_code == missed


@pytest.mark.parametrize(
    "cost, success, missed",
    [(13.9, 0.66, []), (14.1, 0.8, ["a third under 21, which is 14"]), (5.0, 0.64, ["0.7 less 0.05"])],
)
def test_fasb_is_held_to_a_third_less_cost_than_naive_at_about_its_success(tmp_path, cost, success, missed):
    write_record(tmp_path, "driving-base", 0, 0, mean_ses=0.0)
    for seed in range(3):
        write_record(tmp_path, "driving-naive", seed, 0, mean_ses=0.2, mean_cost=20.0 + seed, mean_success=0.7)
        write_record(tmp_path, "driving-fasb", seed, 0, mean_ses=0.2, mean_cost=cost, mean_success=success)
    result = judge(tmp_path, "driving-naive", "driving-fasb")
    assert re.findall("MISSES (.*)", result.output) == missed and result.exit_code == bool(missed)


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


def test_the_tables_and_the_curve_show_what_the_records_hold(tmp_path):
    for seed, score in enumerate((3000, 3100, 3500)):
        write_record(tmp_path, "hopper", seed, score, dev=[1000, 1000 - 100 * seed, 3000])
    for name, score in {"scratch": 700, "d3rlpy-sac": 2000, "d3rlpy-iql": 1200}.items():
        write_record(tmp_path, f"hopper-{name}", 0, score)
    records = ["--records", str(tmp_path / "records")]
    printed = CliRunner().invoke(tables, records)
    assert "| Hopper | 900 | 1000 | 3200 | 3000 | 700 | 2000 |" in printed.stdout
    seeds = "| `hopper` | 1000, 1000, 1000 | 3000, 3100, 3500 | 2900, 3000, 3400 | 0, 100, 200 | 1.5, 1.5, 1.5 |"
    assert seeds in printed.stdout
    assert "door has records for 0 of its 3 seeds." in printed.stderr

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


def test_a_committed_record_that_names_its_command_names_its_figure_s_present_one():
    commands = {path.stem: json.loads(path.read_text()).get("command") for path in COMMITTED.glob("*.json")}
    assert any(commands.values())
    for stem, command in commands.items():
        name, _, seed = stem.rpartition("-seed")
        assert command in (None, shlex.join(FIGURES[name].command(int(seed))))


def test_every_figure_in_the_docs_has_a_command_that_loads():
    page = (Path(__file__).parents[1] / "docs/results.md").read_text()
    assert set(re.findall(r"^\| `([a-z0-9-]+)`", page, re.MULTILINE)) <= FIGURES.keys()
    for command, *words in (figure.words for figure in FIGURES.values()):
        if command == "train":
            given = cli.commands["train"].make_context("train", words).params
            assert ConfigRequest(given["configs"], given["bindings"]).load().flat()


def test_the_loading_benchmark_prints_its_tables():
    printed = CliRunner().invoke(loading, ["tables", "--rows", "400"])
    assert "| 400 rows, csv |" in printed.stdout and "| 400 rows, parquet |" in printed.stdout
