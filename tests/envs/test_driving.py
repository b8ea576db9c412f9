"""The driving task, on the real simulator."""

import itertools
from contextlib import closing

import numpy as np
import pytest
from toy_runs import hold_metadrive, python

from ginrl.data import UserError
from ginrl.envs import Episode, Scenario
from ginrl.envs.driving import MetaDriveTask
from ginrl.envs.driving.env import COLLISIONS, events_of

STRAIGHT = {"map": "S"}  # quick to build, and short


def drive(env, seed, actions):
    steps = [(env.reset(seed=seed)[0], 0.0, False, False, {})]
    for action in actions:
        steps.append(env.step(np.float32(action)))
        if any(steps[-1][2:4]):
            break
    return steps


def same(one, other):
    return all(np.array_equal(a[0], b[0]) and a[1:4] == b[1:4] for a, b in zip(one, other, strict=True))


def means(success=0.5, route=0.7, timeout=0.5, collision=0.1, offroad=0.1):
    rates = {"success": success, "route": route, "timeout": timeout, "collision": collision, "offroad": offroad}
    return {f"mean_{k}": v for k, v in MetaDriveTask().metrics(Episode(Scenario(0), info=rates)).items()}


def test_ses_is_the_study_s():
    assert means(success=0.53, collision=0.30, offroad=0.37, timeout=0.47)["mean_ses"] == pytest.approx(-0.375)


def test_selection_screens_and_then_breaks_ties():
    score = MetaDriveTask().score
    assert [score(means(**low)) for low in ({"success": 0.19}, {"route": 0.39}, {"timeout": 0.81})] == [None] * 3
    ranked = [means(success=0.2, route=1.0), means(success=0.6, collision=0.2), means(), means(route=0.71)]
    assert all(score(worse) < score(better) for worse, better in itertools.pairwise(ranked))


def test_the_sidewalk_is_charged_once_and_arriving_is_not_offroad():
    info = dict.fromkeys(COLLISIONS, False) | {
        "crash": True,
        "crash_sidewalk": True,
        "out_of_road": True,
        "arrive_dest": False,
    }
    assert events_of(info, 9.0) == (False, True, 9.0)
    assert events_of(info | {"arrive_dest": True}, 9.0) == (False, False, 9.0)


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"train": (2000, 4501)}, "train and MetaDriveTask.dev share the scenarios 4500 to 4500"),
        ({"dev": (5100, 5300)}, "dev and MetaDriveTask.heldout share the scenarios 5100 to 5199"),
        ({"train": (2000, 200)}, "must be .first, one past the last."),
        ({"config": {"horizon": 9}}, "must not hold .'horizon'."),
    ],
)
def test_mistaken_settings_are_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        MetaDriveTask(**settings)


def test_a_replayed_scenario_repeats_bit_for_bit_whatever_came_before():
    hold_metadrive()
    with closing(MetaDriveTask(max_episode_steps=130).make("heldout", "expert")) as env:
        first = drive(env, 5001, [[0, 0]] * 130)
    actions = [step[4]["scripted_action"] for step in first[1:]]
    assert min(step[0][19:].min() for step in first) < 1, "it met traffic"
    with closing(MetaDriveTask(max_episode_steps=130).make("heldout")) as env:
        other = drive(env, np.int64(5002), actions[:40])
        assert same(drive(env, 5001, actions), first) and not same(other, first[:41])
        with pytest.raises(UserError, match="not finite"):
            env.step(np.float32([np.nan, 0]))
        with pytest.raises(UserError, match="not among 5000 to 5199"):
            env.reset(seed=2000)


def test_the_shortcuts_change_nothing_that_the_driver_meets(monkeypatch):
    hold_metadrive()
    with closing(MetaDriveTask(traffic_density=0.2).make("heldout", "expert")) as env:
        light = drive(env, 5001, [[0, 0]] * 200)
        monkeypatch.setattr("ginrl.envs.driving.simulator.lighten_traffic", lambda sim: None)
        from metadrive.utils.math import wrap_to_pi

        monkeypatch.setattr("metadrive.component.lane.circular_lane.wrap_to_pi", wrap_to_pi)
        assert same(drive(env, 5001, [[0, 0]] * 200), light)
    assert min(step[0][19:].min() for step in light) < 0.3, "it met traffic"


def test_the_expert_is_metadrive_s():
    hold_metadrive()
    with closing(MetaDriveTask(traffic_density=0.3, config=STRAIGHT).make("dev", "expert")) as env:
        from metadrive.examples.ppo_expert.numpy_expert import expert

        drive(env, 4500, [[0, 0]] * 30)
        for _ in range(10):
            theirs, seen = expert(env.sim.agent, deterministic=True, need_obs=True)
            assert seen[0, env.expert.VEHICLES].any()
            assert env.step(np.zeros(2))[4]["scripted_action"] == pytest.approx(np.clip(theirs, -1, 1), abs=1e-5)


def test_idm_arrives_and_reports_the_actions_that_it_took():
    hold_metadrive()
    task = MetaDriveTask(config=STRAIGHT)
    with closing(task.make("dev", "idm")) as env:
        steps = drive(env, 4500, [[1, -1]] * 500)
    *_, terminated, truncated, info = steps[-1]
    assert (terminated, truncated, info["success"], info["timeout"], info["offroad"]) == (1, 0, 1, 0, 0)
    with closing(task.make("dev")) as env:
        again = drive(env, 4500, [step[4]["scripted_action"] for step in steps[1:]])
    assert [step[1] for step in again] == pytest.approx([step[1] for step in steps], abs=1e-3)


def test_near_misses_agree_with_the_lidar_and_a_crash_is_remembered():
    hold_metadrive()
    with closing(MetaDriveTask(traffic_density=0.5, config=STRAIGHT).make("dev")) as env:
        steps = drive(env, 4500, [[0, 1]] * 200)[1:]
    infos, lidar = [step[4] for step in steps], np.minimum.accumulate([50 * step[0][19:].min() for step in steps])
    crash = next(i for i, info in enumerate(infos) if info["collision"])
    near = [i for i in range(crash + 1) if lidar[i] < 15]
    assert [infos[i]["clearance"] for i in near] == pytest.approx(lidar[near], abs=0.2) and len(near) > 3
    assert 1 < infos[crash]["cost"] < 1.1
    assert any(info["cost"] < 1 for info in infos[crash:]) and all(info["collision"] for info in infos[crash:])


def test_a_violation_ends_a_training_episode_and_no_other():
    hold_metadrive()
    task = MetaDriveTask(config=STRAIGHT, traffic_density=0.0, max_episode_steps=40, end_training_on_violation=True)
    offroad = {}
    for split in ("train", "dev", "heldout"):
        with closing(task.make(split)) as env:
            steps = drive(env, task.splits[split][0], [[0.5, 1]] * 40)[1:]
        offroad[split] = sum(step[4]["offroad"] for step in steps)
        assert steps[-1][2:4] == ((True, False) if split == "train" else (False, True))
    assert offroad["train"] == 1 and offroad["dev"] > 1 and offroad["heldout"] > 1


def test_the_edge_penalty_lowers_training_rewards_near_an_edge_and_no_others():
    hold_metadrive()
    rewards = {}
    for split, penalty in itertools.product(("train", "dev"), (0.0, 4.0)):
        task = MetaDriveTask(config=STRAIGHT, traffic_density=0.0, edge_penalty=penalty, edge_margin=1.5)
        with closing(task.make(split)) as env:
            steps = drive(env, task.splits[split][0], [[0.2, 0.5]] * 60)[1:]
        rewards[split, penalty] = np.array([step[1] for step in steps])
        if split == "train":
            metres = 18 * np.array([step[0][:2].min() for step in steps])  # as the observation has it, 0 if outside
    assert metres.max() > 1.5 and metres.min() == 0
    lost = rewards["train", 0.0] - rewards["train", 4.0]
    assert lost == pytest.approx(4 * np.maximum(1 - metres / 1.5, 0) ** 2, abs=1e-5)
    assert np.array_equal(rewards["dev", 0.0], rewards["dev", 4.0])


def test_the_previous_action_is_hidden_from_the_learner_and_not_from_the_expert():
    hold_metadrive()
    seen, actions = [], []
    for hide in (False, True):
        with closing(MetaDriveTask(config=STRAIGHT, hide_previous_action=hide).make("dev", "expert")) as env:
            steps = drive(env, 4500, [[0, 0]] * 20)[1:]
        seen.append(np.array([step[0] for step in steps]))
        actions.append(np.array([step[4]["scripted_action"] for step in steps]))
    assert np.array_equal(*actions)
    assert 2 * seen[0][:, 5:7] - 1 == pytest.approx(actions[0], abs=1e-6)
    assert np.flatnonzero((seen[0] != seen[1]).any(0)).tolist() == [4, 5, 6] and not seen[1][:, 4:7].any()


def test_a_worker_needs_no_torch_or_assets_and_draws_the_road():
    hold_metadrive()
    code = """
import sys, numpy
from ginrl.envs.driving import MetaDriveTask, simulator
env = MetaDriveTask(config={'map': 'S'}).make('dev', 'expert')
env.reset(seed=4500), env.step(numpy.zeros(2))
frame = env.render()
print(frame.shape, frame.std() > 5, 'torch' in sys.modules, (simulator.require_package() / 'assets').exists())
"""
    done = python("-c", code)
    assert done.stdout.endswith("(480, 480, 3) True False False\n"), done.stdout + done.stderr


def test_an_unknown_setting_of_the_simulator_is_named():
    hold_metadrive()
    with pytest.raises(UserError, match="MetaDrive refuses MetaDriveTask.config.*mapp"):
        MetaDriveTask(config={"mapp": 3}).make("dev")
