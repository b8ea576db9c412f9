import numpy as np
import pytest

from ginrl.data import UserError
from ginrl.encoders import CNNTstepEncoder
from ginrl.envs import GymTask, MiniGridView


def test_the_view_has_the_bits_of_minigrids_own_wrapper():
    wrappers = pytest.importorskip("minigrid.wrappers")
    ours, theirs = (
        GymTask("MiniGrid-DoorKey-5x5-v0", wrappers=[wrapper]).make("dev")
        for wrapper in (MiniGridView, wrappers.OneHotPartialObsWrapper)
    )
    for seed in range(5):
        view = ours.reset(seed=seed)[0]
        assert view in ours.observation_space
        assert np.array_equal(view, theirs.reset(seed=seed)[0]["image"])
    with pytest.raises(UserError, match="needs a MiniGrid"):
        GymTask("CartPole-v1", wrappers=[MiniGridView]).spaces()


def test_minatar_is_found_by_its_id_and_its_planes_are_convolved():
    pytest.importorskip("minatar")
    assert CNNTstepEncoder(GymTask("MinAtar/Breakout-v1").spaces()).image_keys == ["observation"]


def test_the_whole_grid_shows_which_way_the_agent_faces():
    wrappers = pytest.importorskip("minigrid.wrappers")
    env = GymTask("MiniGrid-Empty-5x5-v0", wrappers=[wrappers.FullyObsWrapper, MiniGridView]).make("dev")
    cells = [env.reset(seed=0)[0][1, 1], *(env.step(1)[0][1, 1] for _ in range(3))]
    np.testing.assert_array_equal(np.array(cells)[:, -4:], np.eye(4))
    with pytest.raises(UserError, match="each cell's object, colour and state"):
        GymTask("MiniGrid-Empty-5x5-v0", wrappers=[wrappers.SymbolicObsWrapper, MiniGridView]).make("dev").reset()


@pytest.mark.parametrize("game", ["Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders"])
def test_an_episode_of_minatar_does_not_depend_on_the_one_before(game):
    pytest.importorskip("minatar")
    env = GymTask(f"MinAtar/{game}-v0", {"sticky_action_prob": 0.9}).make("dev")

    def frames(seed, action):
        return [env.reset(seed=seed)[0], *(env.step(action)[0] for _ in range(30))]

    first = frames(0, 0)
    for action in range(1, 6):
        frames(action, action)
        np.testing.assert_array_equal(frames(0, 0), first)
