"""An exported policy acts as `act_batch` does, and one that would not is refused."""

import json
from functools import partial
from pathlib import Path

import gin
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from toy_envs import Cue
from toy_policies import GRU, TRANSFORMER, learner_for, policy_of, ppo_for, random_steps, shaken
from toy_runs import contents, run
from toy_unexportable import Branching, NumpyMemory

from ginrl.agent.learner import Decision
from ginrl.agent.policy import RandomPolicy
from ginrl.data import Spaces, UserError
from ginrl.data.actions import ActionCodec
from ginrl.encoders import (
    CNNTstepEncoder,
    FFTrajEncoder,
    FlashAttention,
    IdentityTrajEncoder,
    MLPTstepEncoder,
    TstepEncoder,
)
from ginrl.experiments.experiment import Experiment
from ginrl.experiments.export.actions import ActionDecoder
from ginrl.experiments.export.check import same_actions
from ginrl.experiments.export.conversion import open_session
from ginrl.experiments.export.step import TIME_BASE, Networks, PolicyStep
from ginrl.experiments.export.writing import checked_model
from ginrl.experiments.loading.acting import ACTING_ONLY
from ginrl.experiments.loading.request import ConfigRequest

pytest.importorskip("onnxscript", reason="needs the extra 'export'")

ROWS = 3
VECTOR = Box(-1, 1, (3,))
CAMERA = Dict(
    image=Box(0, 255, (6, 8, 3), np.uint8), arm=Tuple([VECTOR, Discrete(3, start=2)]), action_mask=MultiBinary(5)
)
CNN = partial(CNNTstepEncoder, channels=(2,), n_layers=0, d_output=8, shift_pixels=2, standardize_pixels=True)


def offline_to_online(*bindings, actions=None):
    config = ConfigRequest(["offline_to_online"], [*ACTING_ONLY, *bindings]).load()
    with config.active(), gin.config_scope(["finetune"]):
        torch.manual_seed(0)
        learner = Experiment().make_learner(Spaces(Box(-1, 1, (3,), np.float64), actions or Box(0, 5, (2,))))
    network = learner.policy(False).network
    network.vector_features.shows_changes.fill_(True)
    network.chooser.value_norm.variance.fill_(1.0)  # as if the critics had seen rewards
    if network.chooser.editor:
        network.chooser.editor.clone_error.mu.fill_(0.2)
    return shaken(learner, 0.03)


def named(observation, name="observation"):
    """A batch of observations as the inputs that docs/export.md lists."""
    if not isinstance(observation, dict | tuple):
        return {name: observation.astype(np.float32) if observation.dtype.kind == "f" else observation}
    inputs = {}
    for key, part in observation.items() if isinstance(observation, dict) else enumerate(observation):
        inputs |= named(part, f"{name}{'.' if '/' in name else '/'}{key}")
    return inputs


def assert_acts_alike(learner, step, state_size):
    """`step` maps the inputs by name to the action and the next state. Row 0 plays far past any context."""
    policy = policy_of(learner)
    state = np.zeros((ROWS, state_size), np.float32)
    played = []
    for observations, rewards, first in random_steps(policy.observation_space, ROWS, 30):
        state[first] = 0
        actions, state = step({**named(observations), "reward": rewards, "state": state})
        expected = policy.act_batch(observations, rewards, first, greedy=True)
        assert (actions.dtype, actions.shape) == (policy.action_space.dtype, expected.shape)
        assert actions == pytest.approx(expected, abs=2e-3)
        played.append((observations, actions))
    assert len(np.unique(np.concatenate([actions for _, actions in played]), axis=0)) > 1
    return played


def play_exported(learner):
    model, facts = checked_model(learner, learner.setup.spaces, {})
    for folder in (Path(torch.__file__).parent, Path(__file__).parents[2]):
        assert bytes(folder) not in model
    return assert_acts_alike(learner, partial(open_session(model).run, None), facts["state_size"]), facts


def test_the_default_model_s_state_holds_the_observation_from_which_its_heads_see_changes():
    _, facts = play_exported(offline_to_online("Agent.fourier_features = {'observation': [2]}"))
    step, action, vectors, keys_and_values = 2, 2, 3, 2 * 8 * 32
    assert facts["state_size"] == step + action + vectors + keys_and_values


@pytest.mark.parametrize("actor", ["Actor", "FlowActor"])
def test_the_state_holds_the_chunk_that_the_critics_selected(actor):
    learner = offline_to_online("Agent.chunk_length = 3", f"Agent.actor_type = @{actor}", "FlowActor.steps = 2")
    assert play_exported(learner)[1]["state_size"] == 2 + 2 + 3 + 2 * 8 * 32 + 3 * 2


def test_the_best_of_several_choices_is_exported():
    play_exported(offline_to_online(actions=Discrete(4)))


def test_a_gru_sees_an_image_and_the_other_parts_of_a_dict_and_obeys_its_mask():
    played, facts = play_exported(learner_for(CAMERA, MultiDiscrete([2, 3]), CNN, GRU))
    keys = ["action_mask", "arm.0", "arm.1", "image"]
    assert sorted(facts["inputs"]) == [*(f"observation/{key}" for key in keys), "reward", "state"]
    masks = np.concatenate([observations["action_mask"][:, 2:] for observations, _ in played])
    chosen = np.concatenate([actions[:, 1] for _, actions in played])
    assert np.array_equal(masks[np.arange(len(masks)), chosen], masks.any(1))


class Lookup(TstepEncoder):
    """A user's own encoder, with an operator that the exporter calls 'embedding', and one that it makes a loop of."""

    d_output = 8

    def __init__(self, spaces):
        super().__init__()
        self.table = torch.nn.Embedding(spaces.observation_space.n, 8)
        self.bags = torch.nn.EmbeddingBag(spaces.observation_space.n, 8)
        self.previous = torch.nn.Linear(spaces.rl2_width, 8)

    def forward(self, observations, rl2):
        tokens = observations["observation"]
        return self.table(tokens) + self.bags(tokens, torch.arange(len(tokens))) + self.previous(rl2)


def test_ppo_remembers_in_blocks_what_an_encoder_of_the_user_s_gives():
    play_exported(ppo_for(Discrete(9), Discrete(4, start=-1), Lookup))


WINDOWED = partial(TRANSFORMER, n_layers=2, attention_type=partial(FlashAttention, window_size=(2, 0)))
MASK_IN_PARTS = Dict(x=VECTOR, action_mask=Tuple([MultiBinary(2), MultiBinary(3)]))
VARIANTS = {
    "sliding window": lambda: learner_for(VECTOR, Box(-1, 1, (2,)), traj=WINDOWED),
    "no memory": lambda: learner_for(VECTOR, MultiBinary(3), traj=partial(FFTrajEncoder, d_model=8)),
    "observations without changes": lambda: learner_for(VECTOR, Box(-1, 1, (2,)), heads_see_observations=True),
    "mask in parts": lambda: learner_for(MASK_IN_PARTS, MultiDiscrete([2, 3])),
    "ppo without memory": lambda: ppo_for(VECTOR, Box(-9, 9, (2,)), MLPTstepEncoder, IdentityTrajEncoder),
    "ppo with a gru": lambda: ppo_for(VECTOR, Box(-9, 9, (2,)), traj=GRU),
}


def step_of(learner):
    return PolicyStep(Networks.of(learner, learner.policy(False)), learner.setup.spaces)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_pure_step_acts_alike_before_it_is_converted(name):
    learner = VARIANTS[name]()
    pure = step_of(learner)

    def step(inputs):
        tensors = {key: torch.from_numpy(value) for key, value in inputs.items()}
        outputs = pure([tensors[each.name] for each in pure.inputs.listed], tensors["reward"], tensors["state"])
        return [output.numpy() for output in outputs[-2:]]

    assert_acts_alike(learner, step, sum(pure.widths))


def test_the_step_s_index_counts_past_what_float32_holds():
    step = step_of(learner_for(VECTOR, Discrete(2), traj=GRU))
    state = torch.zeros(2, sum(step.widths))
    state[:, :2] = torch.tensor([[0, 16], [TIME_BASE - 1, 16]])  # 2**24, and the last step before a carry
    assert step([torch.zeros(2, 3)], torch.zeros(2), state)[-1][:, :2].tolist() == [[1, 16], [0, 17]]


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [-2, 5]]),
        MultiBinary([2, 2]),
        Box(np.float32([[0, 3]]), np.float32([[5, 3]])),
        Box(1e9, 1e9 + 1, (2,), np.float64),
        Box(-3, 7, (2,), np.int32),
    ],
    ids=str,
)
def test_the_graph_decodes_actions_as_the_codec_does(space):
    codec = ActionCodec(space)
    encoded = codec.random(np.random.default_rng(0), 50)
    actions, taken = ActionDecoder(codec)(torch.from_numpy(encoded))
    expected = codec.decode(encoded)
    assert actions.numpy().dtype == space.dtype
    assert actions.numpy() == pytest.approx(expected, rel=0, abs=1e-5)
    assert taken.numpy() == pytest.approx(codec.encode(expected), abs=1e-5)


def test_the_check_lets_only_a_near_tie_go_either_way():
    probabilities = np.float32([[0.5001, 0.4999], [0.51, 0.49], [0.51, 0.49]])
    decision = Decision(np.float32([[1, 0]] * 3), probabilities)
    assert same_actions(ActionCodec(Discrete(2)), np.array([1, 1, 0]), decision).tolist() == [True, False, True]
    torques = np.float32([[50.05], [50.2], [np.nan]])
    agrees = same_actions(ActionCodec(Box(-100, 100, (1,))), torques, Decision(np.full((3, 1), 0.5, np.float32)))
    assert agrees.tolist() == [True, False, False]


def test_the_command_s_file_scores_what_evaluate_gives_and_holds_no_path(ginrl, toy_run, tmp_path):
    before = contents(toy_run)
    out = tmp_path / "new folder/policy.onnx"
    facts = json.loads(ginrl("export", toy_run, "--out", out, "--checkpoint", "first/last", "--json").out)
    scores = json.loads(ginrl("evaluate", toy_run, "--checkpoint", "first/last", "--episodes", 20, "--json").out)
    assert facts["checkpoint"] == scores["checkpoint"]
    assert contents(toy_run) == before
    assert list(out.parent.iterdir()) == [out]

    session = open_session(out.read_bytes())
    env = Cue()
    total = 0.0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        state = np.zeros((1, facts["state_size"]), np.float32)
        reward = terminated = truncated = 0
        while not (terminated or truncated):
            inputs = {"observation": observation[None], "reward": np.float32([reward]), "state": state}
            action, state = session.run(["action", "next_state"], inputs)
            observation, reward, terminated, truncated, _ = env.step(action[0])
            total += reward
    assert total / 20 == pytest.approx(scores["mean_return"])

    metadata = session.get_modelmeta().custom_metadata_map
    assert (metadata["format"], metadata["checkpoint"]) == ("1", facts["checkpoint"])
    assert Spaces.from_json(json.loads(metadata["spaces"])).action_space == env.action_space
    assert bytes(toy_run) not in out.read_bytes()


def test_nothing_is_written_if_the_graph_acts_otherwise(ginrl, tmp_path):
    run(tmp_path / "run", "import toy_unexportable", "Experiment.traj_encoder_type = @Counting")
    out = tmp_path / "out/policy.onnx"
    out.parent.mkdir()
    out.write_text("an earlier export")
    error = ginrl("export", tmp_path / "run", "--out", out, status=2).err
    assert "The exported trajectory encoder Counting differs from the policy's at step 20" in error
    assert contents(out.parent) == {"policy.onnx": b"an earlier export"}


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"tstep": partial(Branching, n_layers=0, d_output=8)}, "timestep encoder Branching .*data-dependent"),
        ({"traj": NumpyMemory}, "trajectory encoder NumpyMemory .*not made of tensors"),
    ],
    ids=["timestep encoder", "trajectory encoder"],
)
def test_a_part_that_cannot_be_exported_is_named(parts, message):
    learner = learner_for(VECTOR, Discrete(2), **parts)
    assert policy_of(learner).act(np.zeros(3)) in (0, 1)
    with pytest.raises(UserError, match=message):
        checked_model(learner, learner.setup.spaces, {})


def test_a_learner_with_a_policy_of_its_own_is_named():
    learner = learner_for(VECTOR, Discrete(2))
    with pytest.raises(UserError, match=r"Agent \(Experiment.agent_type\) cannot be exported: .* a RandomPolicy"):
        Networks.of(learner, RandomPolicy(learner.setup.spaces, 0))


def test_only_an_onnx_file_is_replaced(ginrl, toy_run, tmp_path):
    (tmp_path / "data.h5").write_text("data")
    (tmp_path / "folder.onnx").mkdir()
    for name in ("data.h5", "folder.onnx"):
        assert "must name a file that ends in .onnx" in ginrl("export", toy_run, "--out", tmp_path / name, status=2).err
    assert contents(tmp_path) == {"data.h5": b"data"}
