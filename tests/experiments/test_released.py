"""Runs that earlier releases stored open whole. Each folder's make.py wrote its files. Never change them."""

import importlib
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_runs import differing, flags, python, records, tensors

from ginrl.data import Batch, FixedDataset, Timesteps, Trajectory, UserError, Window
from ginrl.experiments import config, load_policy, train
from ginrl.experiments.config.translations import RULES
from ginrl.experiments.experiment import experiment_of
from ginrl.experiments.loading.acting import load_learner
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.storage import upgrade
from ginrl.experiments.storage.folder import RunFolder

FIRST = Path(__file__).with_name("stored") / "release-0.1.0"
SECOND = FIRST.with_name("release-3ca4bc6")
EXPECTED = {
    **{FIRST / "runs" / k: {"decisions": v} for k, v in json.loads((FIRST / "decisions.json").read_text()).items()},
    **{SECOND / "runs" / k: v for k, v in json.loads((SECOND / "expected.json").read_text()).items()},
}


def runs(release=None):
    chosen = [path for path in EXPECTED if release in (None, path.parents[1])]
    return pytest.mark.parametrize("stored", chosen, ids=lambda path: f"{path.parents[1].name[8:]}-{path.name}")


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """Copies a stored run into a working directory that holds its data, but not the user's modules."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.chdir(tmp_path)

    def copied(stored):
        if stored.name == "language":
            pytest.importorskip("peft", reason="needs the language extra")
        shutil.copytree((FIRST if stored.is_relative_to(FIRST) else SECOND) / "episodes", "episodes")
        return shutil.copytree(stored, tmp_path / stored.name)

    return copied


def last_phase(run):
    return list(json.loads((run / "summary.json").read_text())["phases"].items())[-1]


def assert_acts_as(policy, stored):
    for then in EXPECTED[stored]["decisions"]:
        assert policy.act(then["observation"], reward=0.5, greedy=True) == pytest.approx(then["action"], abs=1e-4)
        assert policy.probabilities == pytest.approx(then["probabilities"], abs=1e-4)


@runs()
def test_it_acts_alike(stored, copy, ginrl):
    run = copy(stored)
    assert_acts_as(load_policy(run), stored)
    heldout = last_phase(run)[1]["heldout"]
    if "mean_return" in heldout:
        sync = flags("Experiment.env_mode = 'sync'")
        scores = json.loads(ginrl("evaluate", run, "--split", "heldout", "--json", *sync).out)
        assert {name: scores[name] for name in heldout} == pytest.approx(heldout, abs=1e-3)


@runs(SECOND)
def test_its_values_and_losses_are_alike(stored, copy):
    """Where a loss draws at random, the release recorded the least and the most of 64 draws."""
    then = EXPECTED[stored]
    learner, spaces = load_learner(copy(stored))
    rows = [spaces.flatten(each["observation"]) for each in then["decisions"]]
    observations = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    actions = np.array(then["actions"], spaces.action_space.dtype)
    episode = Trajectory(observations, actions, np.array(then["rewards"], np.float32), terminated=True)
    batch = Batch.pack([Window(episode, 0, 3)], spaces)
    first = Timesteps(batch.observations, batch.rl2, batch.time, batch.illegal).map(lambda array: array[:1])
    assert learner.forecast(first).values[0] == pytest.approx(then["value"], abs=1e-3)

    torch.manual_seed(0)
    with torch.no_grad():
        if "rehearse" in then["losses"]:
            draws = [{"rehearse": (loss := learner.rehearse(episode)).total / loss.count} for _ in range(8)]
        else:
            draws = [learner.eval().loss(batch.map(torch.as_tensor))[1] for _ in range(8)]
    for name in then["losses"].keys() & {"rehearse", "critic_loss", "value_loss", "actor_loss", "action_nll"}:
        least, most = then["losses"][name]
        margin = 1e-3 * max(1, abs(most))
        assert least - margin <= np.mean([float(draw[name]) for draw in draws]) <= most + margin, name


def todays_settings(run):
    """Those of the stored config, with the defaults of all that acting builds."""
    loaded = ConfigRequest().load(RunFolder(run))
    with loaded.active():
        experiment = experiment_of(last_phase(run)[0])
        experiment.make_learner(load_learner(run)[1])
    return loaded.flat()


@runs()
def test_every_setting_keeps_its_value_or_has_a_row(stored, copy):
    run = copy(stored)
    then, now = json.loads((run / "run.json").read_text())["settings"], todays_settings(run)
    assert RunFolder(run).record()["settings"].items() <= now.items()
    touched = {*upgrade.REMOVED, *upgrade.RENAMED, *(name for row in upgrade.RENAMED.values() for name in row.to)}
    for key, value in then.items():
        if key.rpartition("/")[2] not in touched and "multitask" not in run.name:
            assert now[key] == value, key

    # What came after the first release had a default that kept the first's behaviour, and this run states them.
    if stored.is_relative_to(FIRST):
        plain = RunFolder(SECOND / "runs/amago_defaults")
        earlier = {key.replace("MultiTaskAgent", "Agent") for key in then}
        added = json.loads((plain.path / "run.json").read_text())["settings"].keys() - earlier - touched
        defaults = plain.record()["settings"] | {"Agent.critic_type": now.get("Agent.critic_type")}
        for key in added & now.keys():
            assert now[key] == defaults[key], key


def test_the_twins_of_amago_s_names_keep_their_effect(copy):
    now = todays_settings(copy(SECOND / "runs/multitask"))
    expected = {
        "Experiment.agent_type": "@Agent",
        "Agent.critic_type": "@NCriticsTwoHot",
        "Agent.gamma": 0.95,
        "Agent.num_critics": 3,
        "Experiment.has_replay_buffer_rights": False,
        "Experiment.sample_actions_train": True,
        "Experiment.sample_actions_val": True,
    }
    assert {key: now[key] for key in expected} == expected


@runs()
def test_it_resumes_and_its_old_checkpoint_still_acts_alike(stored, copy, ginrl):
    run = copy(stored)
    phase, then = last_phase(run)
    before = records(run)
    ginrl("train", "--dir", run, "-b", f"{phase}/Experiment.epochs = 2")  # `online` has workers import its code
    now = last_phase(run)[1]
    assert now["updates"] > then["updates"] and (now["env_steps"] > then["env_steps"] or not then["env_steps"])
    assert records(run)[: len(before) - 1] == before[:-1]  # heldout is scored anew
    assert RunFolder(run).record()["format"] == upgrade.FORMAT
    assert_acts_as(load_policy(run, "epoch-000001"), stored)
    if run.name == "subclass":
        assert tensors(run, 2)["strides"] == 2 * now["updates"]
        assert records(run, "learn/epochs_begun")[-1]["learn/epochs_begun"] == 2
        assert train([], ["Experiment.epochs = 3"], run)["phases"]["train"]["epochs"] == 3


@pytest.mark.parametrize("stored", [FIRST / "runs/agent", SECOND / "runs/multitask"], ids=["first", "second"])
def test_it_is_repeated_from_its_own_weights_and_that_run_opens_in_a_new_process(stored, copy, ginrl):
    run = copy(stored)
    ginrl("train", run / "config.gin", "--init", run, "--dir", "next")
    assert not differing(tensors(Path("next"), 0), load_learner(run)[0].state_dict())
    if stored.is_relative_to(FIRST):
        shutil.rmtree(run)
        assert python("-c", "from ginrl.experiments import load_policy; load_policy('next')").stderr == ""


def test_a_run_with_no_environment_keeps_its_split_when_it_is_resumed_or_started_from(copy, monkeypatch):
    heldout = []

    def splits(self, store, real=FixedDataset._splits):
        found = real(self, store)
        heldout.append(found["heldout"].tolist())
        return found

    monkeypatch.setattr(FixedDataset, "_splits", splits)
    run = copy(SECOND / "runs/offline")
    train(run / "config.gin", dir="fresh")
    by_content = heldout[-1]
    for start in (
        lambda: train(run / "config.gin", dir="next", init=run),
        *(partial(train, [], {"pretrain/Experiment.epochs": n}, each) for each in (run, "next") for n in (2, 3)),
    ):
        start()
        assert heldout[-1] == [np.random.default_rng(0).permutation(8)[1]] != by_content  # as the release drew it


def test_a_checkpoint_of_the_first_release_knows_its_buffer_from_the_metrics(copy):
    run = copy(FIRST / "runs/agent")
    shutil.rmtree(run / "buffer")
    with pytest.raises(UserError, match="holds 0 steps.* it held 8 steps"):
        train([], ["Experiment.epochs = 2"], run)


def test_old_module_paths_work_only_while_an_old_run_is_open(copy):
    with ConfigRequest().load(RunFolder(copy(FIRST / "runs/ppo"))).active():
        for old in upgrade.MOVED_MODULES:
            importlib.import_module(f"ginrl.{old}")
        for old in upgrade.MOVED_NAMES:
            module, _, name = old.rpartition(".")
            assert getattr(importlib.import_module(f"ginrl.{module}"), name)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("ginrl.agent.filters")
    with pytest.raises(UserError, match="has moved to ginrl.agent.offpolicy.objectives.filters"):
        config.load([], ["import ginrl.agent.filters"])


def test_a_stored_sweep_is_compared_and_its_new_runs_are_not_pooled_with_the_old(copy, ginrl):
    study = copy(SECOND / "sweep")
    assert "3.369" in ginrl("compare", study).out
    first = study / "has_dset_edit_rights=True-seed0"
    command = ["--vary", "Experiment.has_dset_edit_rights = [False]", "--seeds", "0-1", "--dir", study]
    ginrl("sweep", first / "config.gin", *command)
    arms = json.loads(ginrl("compare", study, "--json").out)["arms"]
    assert sorted(arm["seeds"] for arm in arms.values()) == [[0], [0], [1]]
    assert [arm["seeds"] for name, arm in arms.items() if "release=current" in name] == [[1]]


def test_a_run_opens_with_other_values_of_settings_that_are_gone(copy):
    run = copy(SECOND / "runs/ppo")
    with (run / "config.gin").open("a") as file:
        file.write("WeightedRisk.scale = 4.0\nMetaDriveTask.cache_maps = True\nMetaDriveTask.config = {'map': 'S'}\n")
    assert_acts_as(load_policy(run), SECOND / "runs/ppo")
    assert todays_settings(run)["MetaDriveTask.config"] == {"map": "S", "store_map": True}


@pytest.fixture
def tables(monkeypatch):
    """Rows that act on settings which exist, so that their effect shows."""
    monkeypatch.setitem(upgrade.OLD_DEFAULTS, "Agent.n_step", 7)
    monkeypatch.setitem(upgrade.RENAMED, "Agent.twice_tau", upgrade.Renamed(["Agent.tau"], lambda a, b: a / 2))
    monkeypatch.setitem(upgrade.REMOVED, "Agent.old_way", upgrade.Removed("Leave it out.", alike=[False]))


def test_the_tables_apply_to_the_config_and_the_record_and_a_resume_says_what_changes(tables, copy, caplog):
    run = copy(FIRST / "runs/subclass")
    old = {"train/Agent.twice_tau": 0.5, "Agent.old_way": True}
    record = json.loads((run / "run.json").read_text())
    del record["settings"]["Agent.n_step"]
    (run / "run.json").write_text(json.dumps(record | {"settings": record["settings"] | old}))
    text = (run / "config.gin").read_text().replace("Agent.n_step = 1\n", "")
    (run / "config.gin").write_text(text + "".join(f"{key} = {value}\n" for key, value in old.items()))
    for epochs in (2, 3):
        train([], [f"Experiment.epochs = {epochs}"], run)
        assert caplog.text.count("Agent.old_way was True, and is gone") == 1
    learner = load_learner(run)[0]
    assert (learner.n_step, learner.tau) == (7, 0.25)


def test_only_old_checkpoints_are_converted_also_after_a_resume(copy, monkeypatch):
    def convert(weights, optimizer, state, old, real=upgrade.convert_checkpoint):
        real(weights, optimizer, state, old)
        weights["strides"] += 100 * old["Agent.average_rate"]
        state["learner"]["epochs_begun"] += 10

    monkeypatch.setattr(upgrade, "convert_checkpoint", convert)
    run = copy(FIRST / "runs/subclass")
    train([], ["Experiment.epochs = 2"], run)
    assert [load_learner(run, f"epoch-{epoch}")[0].strides for epoch in (1, 2)] == [6 + 50, 12 + 50]
    assert records(run, "learn/epochs_begun")[-1]["learn/epochs_begun"] == 12


def test_a_user_s_own_config_gets_one_message_with_every_step(tables):
    bindings = ["Agent.twice_tau = 1", "pretrain/Agent.old_way = True", "ginrl.agent.actor.Actor.d_hidden = 8"]
    with pytest.raises(UserError) as error:
        config.load([], bindings)
    first, second, third = str(error.value).splitlines()
    assert first.endswith("Agent.twice_tau is gone. Bind Agent.tau.") and second.endswith("gone. Leave it out.")
    assert third.endswith("as in Actor.d_hidden = 8")
    for configs, bindings in [(["v1/online"], []), ([], ["include 'v1/online.gin'"])]:
        with pytest.raises(UserError, match="no longer shipped. Leave out the 'v1/'"):
            config.load(configs, bindings)


def test_every_row_leads_from_a_setting_that_is_gone_to_ones_that_exist():
    empty = config.load([])
    for target in {*(name for row in upgrade.RENAMED.values() for name in row.to)}:
        assert empty.value(target, "unbound") == "unbound"  # `value` refuses any other
    for setting in upgrade.REMOVED.keys() - RULES.keys():
        with pytest.raises(UserError, match="is gone"):
            config.load([], [f"{setting} = 1"])
