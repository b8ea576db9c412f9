"""Propose, edit, select; and the chunks and the flow clone that go with it."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces as gs
from toy_agents import BOX, CONTINUOUS, DISCRETE, QUICK, decide, episodes, gradients, pack

from ginrl.agent import FlowActor, SelectionObjective
from ginrl.agent.offpolicy.chunks import SPAN, as_chunks
from ginrl.data import Batch, Sampling, Spaces, Timesteps, Trajectory, UserError, Window

SELECTION = {**QUICK, "objective_type": SelectionObjective, "gamma": 0.0}
OFFLINE = {**SELECTION, "setup": {"collects": False}}
LAYER_NORM = ["NCritics.layer_norm = True"]


def near(best):
    return lambda actions: -np.square(actions - np.array(best)).reshape(len(actions), -1).sum(1)


@pytest.mark.parametrize(
    ("space", "best"),
    [(gs.Discrete(3), 2), (gs.MultiDiscrete([2, 2]), [1, 0]), (gs.MultiBinary(2), [0, 1]), (gs.Box(0, 4, (1,)), [3])],
    ids=str,
)
def test_selection_alone_improves_on_random_data(make_agent, space, best):
    spaces = Spaces(BOX, space)
    agent = make_agent(spaces, episodes(spaces, near(best), truncated=True), **OFFLINE, bindings=LAYER_NORM)
    agent.run(150)
    assert agent.objective.editor is None
    np.testing.assert_allclose(np.median(decide(agent, 200, greedy=False), 0), best, atol=0.3)


def test_the_closed_form_for_choices_equals_the_best_of_three_draws(make_agent):
    agent = make_agent(DISCRETE, **OFFLINE | {"objective_type": partial(SelectionObjective, proposals=3)})
    agent.value_norm.update(torch.randn(9, 1))
    state, illegal = 5 * torch.randn(4, 16), torch.tensor([[False] * 3] * 3 + [[False, True, False]])
    clone = agent.actor(state, illegal).probabilities[:, 0].detach()
    values = agent.target_critics.raw(agent.target_critics.prepare(state)).amin(0)[:, 0]
    expected = torch.zeros(4, 3)
    for row, draws in itertools.product(range(4), itertools.product(range(3), repeat=3)):
        expected[row, max(draws, key=lambda action: values[row, action])] += clone[row, list(draws)].prod()
    chosen = agent.network().chooser(state, illegal, torch.zeros(4).long())
    torch.testing.assert_close(chosen.probabilities, expected)
    assert chosen.probabilities[3, 1] == 0


def test_a_td_target_takes_the_better_of_two_proposals(make_agent):
    """A step pays its action, which is uniform in [-2, 2]. The better of two draws has a mean of 2/3."""
    data = episodes(CONTINUOUS, lambda actions: actions[:, 0], count=200, truncated=True)
    agent = make_agent(CONTINUOUS, data, **OFFLINE | {"gamma": 0.5})
    value = np.mean([float(metrics["value"]) for metrics in agent.run(300)[-100:]])
    assert value == pytest.approx(2 / 3, abs=0.15)  # 0 now, and then 2/3 at each step: (1/2 + 1/4 + ...) 2/3


def test_without_rewards_the_greedy_action_is_the_clone_s_mode(make_agent):
    data = [Trajectory.from_arrays(np.zeros((2, 2)), [[a]], None, terminated=True) for a in np.linspace(0, 1, 40)]
    agent = make_agent(CONTINUOUS, data, **OFFLINE)
    agent.run(100)
    assert decide(agent)[0, 0] == pytest.approx(0.5, abs=0.07)


def test_an_edit_is_bounded_by_the_clone_s_error_and_leads_uphill(make_agent):
    data = [replace(t, actions=0.1 * t.actions) for t in episodes(CONTINUOUS, lambda a: a[:, 0], truncated=True)]
    agent = make_agent(CONTINUOUS, data, **SELECTION)
    agent.run(300)
    editor, proposals, batch = agent.objective.editor, torch.zeros(1, 1, 1), pack(CONTINUOUS, data[:1])
    edit = editor(agent.encode(batch, batch.lengths)[:1], proposals).mode()
    assert edit.item() > 0.3 and 0.04 < editor.clone_error.mu.item() < 0.15  # the data lie within 0.1 of 0
    largest = editor.apply_to(proposals, torch.ones(1, 1, 1)).item()
    assert largest == pytest.approx(0.7 * 1.25 * editor.clone_error.mu.item())


def test_each_loss_trains_its_own_network(make_agent):
    agent = make_agent(CONTINUOUS, **SELECTION, actor_trains_encoders=False, setup={"critic_loss_weight": 0.0})
    moved = gradients(agent, pack(CONTINUOUS, episodes(CONTINUOUS, near(1), count=3)))
    assert {name.split(".")[0] for name in moved} == {"actor", "objective"}


def test_an_editor_joins_weights_that_were_pretrained_without_one(make_agent):
    pretrained = make_agent(CONTINUOUS, episodes(CONTINUOUS, near(1)), **OFFLINE, average_rate=0.1)
    pretrained.run(30)
    online = make_agent(CONTINUOUS, **SELECTION, average_rate=0.1)
    online.load_state_dict(online.adapt(pretrained.state_dict()))
    assert decide(online) == decide(pretrained)  # no edit until the clone's error is known


def test_an_action_at_its_bound_can_be_edited_back(make_agent):
    agent = make_agent(CONTINUOUS, **SELECTION)
    agent.objective.editor.clone_error.mu.fill_(0.2)
    edit = torch.full((1, 1, 1), 0.5, requires_grad=True)
    action = agent.objective.editor.apply_to(torch.full((1, 1, 1), 0.98), edit)
    agent.heads.values(torch.ones(1, 16), action).sum().backward()
    assert action.item() == pytest.approx(0.999) and edit.grad.item() != 0


@pytest.mark.parametrize(
    "settings", [{"actor_type": partial(FlowActor, d_hidden=32, steps=8)}, {}], ids=["flow", "gmm"]
)
def test_a_clone_of_two_modes_proposes_both_and_little_between(make_agent, settings):
    data = [replace(t, actions=np.sign(t.actions) + 0.05 * t.actions) for t in episodes(CONTINUOUS)]
    agent = make_agent(CONTINUOUS, data, **OFFLINE, **settings, bindings=["Actor.cont_dist_kind = 'gmm'"])
    agent.run(400)
    batch = pack(CONTINUOUS, data[:1])
    state = agent.encode(batch, batch.lengths)[:1]
    proposals = 2 * agent.actor(state).from_noise(torch.randn(1, 500, 2)).detach().numpy()
    assert (np.abs(np.abs(proposals) - 1) < 0.4).mean() > 0.8 and 0.3 < (proposals > 0).mean() < 0.7


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_chunks_on_a_worked_example(ending):
    """Chunks of 3 from a window that stops before its episode does, and from one that holds the episode's end."""
    steps = np.arange(1.0, 7, dtype=np.float32)
    episode = Trajectory({"observation": np.zeros((7, 2), np.float32)}, steps[:, None] / 5, steps, **{ending: True})
    batch = Batch.pack([Window(episode, 0, 4), Window(episode, 4, 6)], CONTINUOUS, pad_to=4).map(torch.from_numpy)
    chunks, states = as_chunks(batch, batch.time[:, None], 3, 0.5, Sampling(2, "both"))
    assert chunks.known.all()
    torch.testing.assert_close(10 * chunks.actions, torch.tensor([[1.0, 2, 3], [2, 3, 4], [5, 6, 6], [6, 6, 6]]))
    assert chunks.rewards.tolist() == [1 + 1 + 0.75, 2 + 1.5 + 1, 5 + 3, 6]
    assert states[chunks.rows, 0].tolist() == [0, 1, 4, 5] and states[chunks.rows + 1, 0].tolist() == [3, 4, 6, 6]
    assert chunks.extras[SPAN].tolist() == [3, 3, 2, 1]
    assert chunks.terminated.tolist() == [False, False, *[ending == "terminated"] * 2]

    every_step = as_chunks(batch, batch.time[:, None], 3, 0.5, Sampling(2))[0]
    assert every_step.known.tolist() == [True, True, False, False, True, True, False, False]


def test_reward_1_for_ever_is_worth_10_in_chunks_too(make_agent):
    settings = OFFLINE | {"gamma": 0.9, "tau": 1.0, "chunk_length": 3}
    agent = make_agent(CONTINUOUS, episodes(CONTINUOUS, truncated=True), **settings)
    assert np.mean([float(metrics["value"]) for metrics in agent.run(200)[-30:]]) == pytest.approx(10, rel=0.05)


def test_a_chunk_is_played_open_loop_in_each_slot_and_a_greedy_policy_repeats(make_agent):
    agent = make_agent(CONTINUOUS, episodes(CONTINUOUS, near(1)), **OFFLINE, chunk_length=3)
    agent.run(10)

    def play(seed, late_start, shown_between):
        policy, actions = agent.policy(False, slots=2, seed=seed), []
        for step in range(8):
            time = np.array([step, step - late_start])
            live = np.flatnonzero(time >= 0)
            seen = np.float32(np.where(time % 3, shown_between, 0)[:, None] * [1, 1])
            steps = Timesteps({"observation": seen[live]}, np.zeros((len(live), 2), np.float32), time[live], None)
            actions.append(policy.act(live, steps, greedy=True).actions[-1, 0])
        return actions[late_start:][:6]

    assert len(set(play(0, 0, 0.0))) == 6
    assert play(0, 0, 0.0) == play(1, 0, 0.9) == pytest.approx(play(2, 2, 0.5), abs=1e-6)


def test_chunks_of_choices_are_refused(make_agent):
    with pytest.raises(UserError, match="chunk_length = 2 needs a Box"):
        make_agent(DISCRETE, chunk_length=2)


def test_the_flow_clone_s_proposals_can_be_traced_into_one_graph():
    actor = FlowActor(4, CONTINUOUS.actions, 1, d_hidden=8)
    state = torch.randn(3, 4)
    traced = torch.compile(lambda state: actor(state).mode(), backend="eager", fullgraph=True)
    torch.testing.assert_close(traced(state), actor(state).mode())
