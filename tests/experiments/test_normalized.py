"""Normalised scores, from a setting or from a Minari dataset, in `train`, `evaluate`, `compare` and `report`."""

import json
import shutil

import numpy as np
import pytest
from toy_runs import TINY_PPO, column, flags, run_ppo

from ginrl.data import UserError
from ginrl.data.readers.minari_environment import recorded_environments
from ginrl.experiments.analysis.comparison import compare

WAGE = ["GymTask.env_id = @Wage", "Experiment.reference_returns = {'Wage': (2, 18)}"]  # every return is 6


def test_a_setting_normalises_the_scores_of_every_command(tmp_path, ginrl):
    folder = tmp_path / "run"
    header, row, *_ = ginrl("train", TINY_PPO, *flags(*WAGE), "--dir", folder).out.splitlines()
    assert "heldout normalized_score" in header and row.split()[3:6] == ["6", "6", "25"]
    assert column(folder, "dev/normalized_score") == [25] * 3
    assert json.loads(ginrl("evaluate", folder, "--json").out)["normalized_score"] == 25
    assert "normalized_score" not in ginrl("evaluate", folder, "--env", "toy_envs:ToyCue-v0").out
    assert compare([folder])["arms"]["run"]["selected"]["normalized_score"]["mean"] == 25
    ginrl("report", folder, "--out", tmp_path / "report.html")
    assert "<td>25.0" in (page := (tmp_path / "report.html").read_text()) and 'alt="dev/normalized_score"' in page

    run_ppo(tmp_path / "other", *WAGE, "Experiment.reference_returns = {'Wage': (0, 6)}")
    assert compare([folder, tmp_path / "other"])["warnings"] == ["run and other differ in reference returns: Wage."]


def test_several_tasks_have_a_mean_only_if_each_has_references(tmp_path, caplog):
    tasks = [
        "Experiment.task = @MultiTask()",
        "MultiTask.tasks = {'cue': 'toy_envs:ToyCue-v0', 'pay': 'toy_envs.py:Wage'}",
    ]
    references = "Experiment.reference_returns = {'ToyCue-v0': (0, 4), 'pay': (2, 18)}"
    heldout = run_ppo(tmp_path / "both", *tasks, references)["train"]["heldout"]
    assert heldout["normalized_score"] == pytest.approx((25 + 25 * heldout["cue/mean_return"]) / 2)
    assert compare([tmp_path / "both"])["across_tasks"]["methods"]["both"]["iqm"]["mean"] == heldout["normalized_score"]

    heldout = run_ppo(tmp_path / "one", *tasks, references.replace("ToyCue", "Typo"))["train"]["heldout"]
    assert heldout["pay/normalized_score"] == 25 and "normalized_score" not in heldout
    assert "cue gets no normalised score: there are reference returns only for 'Typo-v0', 'pay'" in caplog.text


@pytest.mark.parametrize("pair", ["(5, 5)", "(9, 1)", "(0, 1e999)", "(1, 2, 3)", "7"])
def test_references_that_give_no_scale_are_refused(tmp_path, pair):
    with pytest.raises(UserError, match="reference_returns"):
        run_ppo(tmp_path / "run", f"Experiment.reference_returns = {{'Cue': {pair}}}")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_dataset_s_references_apply_to_its_environment_and_outlive_it(tmp_path, monkeypatch, ginrl, caplog):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.zeros((2, 4), np.float32), actions=[0], rewards=[1.0], terminations=[True], truncations=[False]
    )
    for name, expert in (("a-v0", 420.0), ("b-v0", 500.0)):
        minari.create_dataset_from_buffers(name, [episode], "CartPole-v1", ref_min_score=20.0, ref_max_score=expert)

    cartpole = ["GymTask.env_id = 'CartPole-v1'", "Experiment.epochs = 0"]
    heldout = run_ppo(tmp_path / "run", *cartpole, "OfflineDataset.path = 'a-v0'")["train"]["heldout"]
    assert heldout["normalized_score"] == pytest.approx((heldout["mean_return"] - 20) / 4)
    disputed = run_ppo(tmp_path / "disputed", *cartpole, "OfflineDataset.path = ['a-v0', 'b-v0']")["train"]["heldout"]
    assert "normalized_score" not in disputed and "different reference returns for CartPole-v1" in caplog.text

    shutil.rmtree(tmp_path / "minari")
    again = json.loads(ginrl("evaluate", tmp_path / "run", "--split", "heldout", "--json").out)
    assert again["normalized_score"] == heldout["normalized_score"]


def test_the_references_of_a_published_dataset_are_read(shared):
    [named] = recorded_environments(str(shared / "data/offline/minari/D4RL/door/human-v2"))
    environment, returns = named.id, named.references
    assert environment == "AdroitHandDoor-v1" and returns == pytest.approx((-45.807, 2940.578), abs=1e-3)
