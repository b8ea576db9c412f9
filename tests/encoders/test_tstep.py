import re

import numpy as np
import pytest
import torch
from gymnasium import spaces as gs

from ginrl.data import Spaces, UserError
from ginrl.encoders import CNNTstepEncoder, FFTstepEncoder, InputNorm
from ginrl.encoders.cnn import random_shift

MIXED = Spaces(
    gs.Dict(
        z=gs.Box(-1, 1, (2, 1)),
        a=gs.Discrete(3, start=-1),
        m=gs.MultiDiscrete([2, 2]),
        action_mask=gs.MultiBinary(2),
    ),
    gs.Discrete(2),
)


def test_input_norm_on_a_worked_example():
    norm = InputNorm(2, beta=0.5)
    assert norm(torch.tensor([[1.0, 3.0], [5.0, 3.0]])).tolist() == [[-1, 0], [1, 0]]
    norm(torch.tensor([[6.0, 3.0], [6.0, 3.0]]))
    # The batches count 1/3 and 2/3: the mean of x is 5, and that of x² is 13/3 + 24.
    torch.testing.assert_close(torch.stack([norm.mu, norm.variance]), torch.tensor([[5, 3], [10 / 3, 0]]))


@pytest.mark.parametrize(("unit", "offset"), [(10, 101325), (0.1, 293), (1e-3, 0), (1e-9, 0), (1e9, 0)])
def test_input_norm_gives_the_same_scores_in_any_unit_and_offset(unit, offset):
    torch.manual_seed(0)
    plain, other = InputNorm(1), InputNorm(1)
    for x in torch.randn(20, 64, 1):
        torch.testing.assert_close(other(offset + unit * x), plain(x), atol=2e-3, rtol=0)


def test_an_entry_that_never_varied_is_ignored_until_it_varies_in_training():
    norm, x = InputNorm(1), torch.full((7, 1), 0.3)
    for _ in range(500):
        norm(x)
    assert not norm.eval()(x + 0.01).any()
    assert norm.train()(torch.tensor([[0.3], [0.31]])).flatten().tolist() == pytest.approx([0, 2**0.5], abs=0.01)


def test_input_norm_only_centres_the_unscaled_features():
    x = torch.tensor([[1.0, 3.0, 0.5], [5.0, 9.0, 0.0]])
    norm = InputNorm(3, beta=0.5, unscaled_from=1)
    out = norm(x)
    assert torch.equal(out[:, :1], InputNorm(3, beta=0.5)(x)[:, :1])
    assert torch.equal(out[:, 1:], (x - norm.mu)[:, 1:])
    assert torch.equal(torch.inference_mode()(norm.eval())(x), out)
    with pytest.raises(UserError, match="unscaled_from = 3 must be below the input's width of 3"):
        InputNorm(3, unscaled_from=3)


@pytest.mark.parametrize("value", [0.0, 7.0, 12345.678])
def test_a_column_that_never_moves_stays_finite(value):
    norm, x = InputNorm(1, beta=0.5), torch.full((8, 1), value)
    assert all(norm(x).isfinite().all() for _ in range(60))
    assert norm(x).abs().max() < 1


def test_input_norm_acts_exactly_as_it_evaluates_whatever_changed_its_moments():
    norm, x = InputNorm(3, beta=0.9), torch.tensor([[1e6, -1e6, 2.0], [0.5, 0.25, -1e9]])
    acting, first = torch.inference_mode()(norm), {name: value.clone() for name, value in norm.state_dict().items()}
    data = torch.tensor([[0.0, 1.0, 3.0], [0.0, 5.0, 4.0]])
    for change in (
        lambda: [norm.train()(data) for _ in range(9)] and norm.eval(),
        lambda: norm.update(data + 7),
        lambda: norm.load_state_dict(first),
    ):
        change()
        assert torch.equal(acting(x), norm(x))


@pytest.mark.parametrize("case", ["frozen", "eval", "nan"])
def test_moments_stand_still(case):
    norm = InputNorm(1, frozen=case == "frozen").train(case != "eval")
    norm(torch.tensor([[torch.nan if case == "nan" else 4.0]]))
    assert (norm.mu.item(), norm.variance.item(), norm.t.item()) == (0, 1, 0)


@pytest.mark.parametrize(("hide", "rl2"), [(False, [9, 0, 1]), (True, [0, 0, 0])])
def test_features_are_sorted_one_hot_and_leave_the_mask_out(hide, rl2):
    observations = {"z": torch.tensor([[[0.5], [0.25]]]), "a": torch.tensor([-1]), "m": torch.tensor([[1, 0]])}
    features = FFTstepEncoder(MIXED, hide_rl2s=hide).features(observations, torch.tensor([[9.0, 0, 1]]))
    assert features.tolist() == [[1, 0, 0, 0, 1, 1, 0, 0.5, 0.25, *rl2]]


def test_keys_can_be_chosen_and_a_wrong_one_is_named():
    assert FFTstepEncoder(MIXED, specify_obs_keys=["z"]).features.width == 2 + 3
    with pytest.raises(UserError, match=r"\['y'\].*\['a', 'm', 'z'\]"):
        FFTstepEncoder(MIXED, specify_obs_keys=["y"])


@pytest.mark.parametrize(("shape", "first"), [((12, 10, 3), False), ((3, 12, 10), True), ((12, 10), False)])
def test_the_cnn_learns_which_half_is_lit(shape, first):
    torch.manual_seed(0)
    spaces = Spaces(gs.Dict(image=gs.Box(0, 255, shape, np.uint8), speed=gs.Box(0, 1, (1,))), gs.Discrete(2))
    encoder = CNNTstepEncoder(spaces, (4, 4), first, shift_pixels=1, d_hidden=8, d_output=2, norm="none")
    images, labels = torch.randint(40, (16, *shape), dtype=torch.uint8), torch.arange(16) % 2
    images[1::2].narrow(2 if first else 1, 0, 6).fill_(255)
    inputs = {"image": images, "speed": torch.rand(16, 1)}, torch.zeros(16, 3)
    adam = torch.optim.Adam(encoder.parameters(), 0.02)
    for _ in range(30):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(encoder(*inputs), labels).backward()
        adam.step()
    assert torch.equal(encoder.eval()(*inputs).argmax(1), labels)
    assert torch.equal(encoder(*inputs), encoder(*inputs))


def test_random_shift_moves_each_image_within_its_limit():
    torch.manual_seed(0)
    images = torch.zeros(300, 7, 7, 1)
    images[:, 3, 3] = 1
    places = {tuple(place) for place in random_shift(images, 1).nonzero()[:, 1:3].tolist()}
    assert places == {(y, x) for y in (2, 3, 4) for x in (2, 3, 4)}


def test_the_cnn_needs_an_image():
    with pytest.raises(UserError, match="uint8 image"):
        CNNTstepEncoder(MIXED)


def pixels(*shape):
    return gs.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    "shape, channels_first, advice",
    [
        ((4, 16, 16), False, "as a 4 x 16 image of 16 channels.*channels_first = True"),
        ((4, 3, 16, 16), False, "channels_first = True"),
        ((16, 16, 3), True, "channels_first = False"),
        ((4, 16, 16), True, None),
        ((4, 16, 16, 3), False, None),
        ((7, 7, 20), False, None),
    ],
)
def test_an_image_that_seems_to_be_the_other_way_round_gets_a_warning(shape, channels_first, advice, caplog):
    CNNTstepEncoder(Spaces(pixels(*shape), gs.Discrete(2)), channels_first=channels_first)
    assert re.search(advice, caplog.text) if advice else not caplog.text


def test_an_image_whose_channels_seem_to_come_first_is_refused_until_the_user_says():
    with pytest.raises(UserError, match="channels_first = True. If not, bind it to False"):
        CNNTstepEncoder(Spaces(pixels(4, 16, 16), gs.Discrete(2)))


@pytest.mark.parametrize("channels_first", [False, True])
def test_a_stack_of_colour_frames_is_one_image_with_all_their_channels(channels_first):
    frames = torch.randint(256, (5, 4, 10, 12, 3), dtype=torch.uint8)
    side_by_side = torch.cat(frames.unbind(1), -1)
    if channels_first:
        frames, side_by_side = frames.movedim(-1, 2), side_by_side.movedim(-1, 1)
    outputs = []
    for images in (frames, side_by_side):
        torch.manual_seed(0)
        encoder = CNNTstepEncoder(
            Spaces(pixels(*images.shape[1:]), gs.Discrete(2)), channels_first=channels_first
        ).eval()
        outputs.append(encoder({"observation": images}, torch.zeros(5, 3)))
    torch.testing.assert_close(*outputs)


def test_a_colour_stack_beside_another_image_is_convolved_once_it_is_named(caplog):
    spaces = Spaces(gs.Dict(depth=pixels(8, 8), colour=pixels(2, 8, 8, 3)), gs.Discrete(2))
    assert len(CNNTstepEncoder(spaces, image_keys=["colour", "depth"]).convolutions) == 2 and not caplog.text
    assert len(CNNTstepEncoder(spaces).convolutions) == 1
    assert "image_keys = ['colour', 'depth']" in caplog.text
