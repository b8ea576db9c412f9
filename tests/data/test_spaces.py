import json
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple

from ginrl.data import Spaces, UserError
from ginrl.data.actions import ActionCodec

from .builders import ACTION_SPACES, OBSERVATION_SPACES, VECTOR, assert_same

ODD_BOXES = [
    Box(0, 1, (2,), bool),
    Box(np.float32([-np.inf, 0.1]), np.float32([np.finfo(np.float32).max, np.inf])),
    Box(np.iinfo(np.int64).min, np.iinfo(np.int64).max, (2,), np.int64),
    Box(-1, 1, (), np.float32),
    Box(-1, 1, (0,), np.float32),
    MultiDiscrete([2, 3], dtype=np.int32),
    Discrete(4, dtype=np.int32),
]


@pytest.mark.parametrize(
    ("observations", "actions"),
    [(space, Discrete(2)) for space in OBSERVATION_SPACES + ODD_BOXES] + [(VECTOR, space) for space in ACTION_SPACES],
)
def test_spaces_survive_strict_json(observations, actions):
    spaces = Spaces(observations, actions)
    again = Spaces.from_json(json.loads(json.dumps(spaces.to_json(), allow_nan=False)))
    assert (again.observation_space, again.action_space, again.dtypes) == (observations, actions, spaces.dtypes)


def test_flatten_joins_paths_copies_and_negates_the_mask():
    space = Dict(arm=Tuple([Box(-1, 1, (1,), np.float64), Discrete(4)]), action_mask=Box(0, 1, (2,), np.int8))
    spaces, position = Spaces(space, Discrete(2)), np.array([0.5])
    flat = spaces.flatten({"arm": (position, 3), "action_mask": [1, 0]})
    position[0] = 0
    assert_same(flat, {"arm.0": np.float32([0.5]), "arm.1": np.array(3), "illegal_actions": np.array([False, True])})
    assert list(spaces.inputs) == ["arm.0", "arm.1"]


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (Text(5), Discrete(2), "not supported"),
        (VECTOR, Text(5), "not supported"),
        (VECTOR, VECTOR, "unbounded"),
        (Dict({"a.b": VECTOR, "a": Dict(b=VECTOR)}), Discrete(2), "both 'a.b'"),
        (Dict(action_mask=Box(0, 1, (3,), np.int8)), Discrete(2), "mask"),
    ],
)
def test_unusable_spaces_are_refused(observations, actions, message):
    with pytest.raises(UserError, match=message):
        Spaces(observations, actions)


@pytest.mark.parametrize("observation", [np.zeros(4), {"a": 1}, "text"])
def test_an_observation_outside_its_space_is_refused(observation):
    with pytest.raises(UserError, match="observation"):
        Spaces(VECTOR, Discrete(2)).flatten(observation)


@pytest.mark.parametrize("space", ACTION_SPACES)
def test_decode_undoes_encode_and_never_leaves_the_space(space):
    space.seed(0)
    codec, actions = ActionCodec(space), np.stack([space.sample() for _ in range(20)])
    np.testing.assert_allclose(codec.decode(codec.encode(actions)), actions, atol=1e-5)
    assert all(action in space for action in codec.decode(np.random.default_rng(0).normal(0, 3, (20, codec.width))))


def test_encodings_by_hand():
    assert ActionCodec(MultiDiscrete([2, 3], start=[1, 0])).encode(np.array([[2, 0]])).tolist() == [[0, 1, 1, 0, 0]]
    box = Box(np.float32([0, -4, 5]), np.float32([10, 4, 5]))
    assert ActionCodec(box).encode(np.array([[10, -2, 5]])).tolist() == [[1, -0.5, 0]]


def test_random_actions_are_legal_unless_none_is():
    codec, rng = ActionCodec(Discrete(4)), np.random.default_rng(0)
    assert set(codec.random(rng, 99, np.tile([True, False, True, False], (99, 1))).argmax(1)) == {1, 3}
    assert set(codec.random(rng, 99, np.ones((99, 4), bool)).argmax(1)) == {0, 1, 2, 3}


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, ginrl.data; print({'torch', 'h5py', 'minari', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
