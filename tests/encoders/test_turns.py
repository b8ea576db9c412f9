"""The encoders of a Pokémon battle's turn."""

import math

import gymnasium as gym
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ginrl.data import Spaces, UserError
from ginrl.data.pokemon import Vocabulary, battle_spaces
from ginrl.data.pokemon.matchups import SHAPES, with_matchups
from ginrl.encoders import MatchupTstepEncoder, MetamonTstepEncoder, SlotTstepEncoder
from ginrl.encoders.metamon import mask_words

SPACES = battle_spaces(range(30))  # only the vocabulary's size matters


def turns(rows=5):
    torch.manual_seed(0)
    tokens = torch.randint(-1, 30, (rows, 87), dtype=torch.int32)
    return {"text_tokens": tokens, "numbers": torch.rand(rows, 48)}, 50 * torch.randn(rows, 10)


def test_the_papers_encoder_has_its_size(shared):
    vocabulary = Vocabulary(str(shared / "data/pokemon/vocab/allreplaysv3.json"))
    encoder = MetamonTstepEncoder(battle_spaces(vocabulary))
    assert (sum(parameter.numel() for parameter in encoder.parameters()), encoder.d_output) == (555_398, 400)


def test_it_equals_torchs_own_transformer_over_all_positions():
    (observations, rl2), encoder = turns(), MetamonTstepEncoder(SPACES, d_model=20, n_layers=2).eval()
    turn = encoder.turn
    extra = F.leaky_relu(encoder.extra(rl2.sign() * torch.log(1 + rl2.abs())))
    words = turn.fuse.words(turn.tokens.table.weight[observations["text_tokens"] + 1])
    numbers = turn.fuse.numbers(torch.cat([observations["numbers"], extra], 1)).view(5, 6, 20)
    positions = [[(math.sin, math.cos)[c % 2](p / 10000 ** (c // 2 * 2 / 20)) for c in range(20)] for p in range(97)]
    x = torch.cat([F.leaky_relu(words), F.leaky_relu(numbers), torch.zeros(5, 4, 20)], 1) + torch.tensor(positions)
    for block in turn.transformer.blocks:
        layer = nn.TransformerEncoderLayer(20, 5, 80, 0.0, F.leaky_relu, batch_first=True, norm_first=True)
        layer.self_attn.in_proj_weight.data = torch.cat([block.query.weight, block.key_value.weight])
        layer.self_attn.in_proj_bias.data = torch.cat([block.query.bias, block.key_value.bias])
        layer.self_attn.out_proj, layer.linear1, layer.linear2 = block.out, block.ff1, block.ff2
        x = layer(x)
    expected = turn.transformer.norm(x)[:, 93:].flatten(1)
    torch.testing.assert_close(encoder(observations, rl2), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [MetamonTstepEncoder, SlotTstepEncoder])
def test_rows_are_independent_and_every_weight_learns(kind):
    (observations, rl2), encoder = turns(), kind(SPACES, d_model=20).eval()
    whole = encoder(observations, rl2)
    alone = encoder({key: value[3:4] for key, value in observations.items()}, rl2[3:4])
    assert whole.shape == (5, encoder.d_output)
    torch.testing.assert_close(whole[3:4], alone, atol=1e-5, rtol=1e-4)
    (whole * torch.randn_like(whole)).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in encoder.parameters())


@pytest.mark.parametrize("kind", [MetamonTstepEncoder, SlotTstepEncoder])
def test_another_task_is_refused(kind):
    with pytest.raises(UserError, match=f"{kind.__name__} reads Pokémon battles"):
        kind(Spaces(gym.spaces.Box(-1, 1, (4,)), gym.spaces.Discrete(2)))


def test_words_are_masked_in_training_only():
    torch.manual_seed(0)
    shares = (mask_words(torch.zeros(4000, 400, dtype=torch.int32)) == -1).float().mean(1)
    assert shares.mean() == pytest.approx(0.8 * 0.33 / 2, abs=0.01)
    assert (shares == 0).float().mean() == pytest.approx(0.2, abs=0.03)

    (observations, rl2), encoder, seen = turns(), MetamonTstepEncoder(SPACES, d_model=20, token_mask_aug=True), []
    encoder.turn.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].equal(observations["text_tokens"])))
    encoder.train()(observations, rl2), encoder.eval()(observations, rl2)
    assert seen == [False, True]


def test_a_slots_features_follow_its_move_or_pokemon():
    (observations, rl2), encoder = turns(), SlotTstepEncoder(SPACES, d_slot=2)
    swapped = {key: value.clone() for key, value in observations.items()}
    for key, start, width in [("text_tokens", 10, 4), ("numbers", 16, 3), ("text_tokens", 26, 9), ("numbers", 28, 1)]:
        swapped[key][:, start : start + 2 * width] = observations[key][:, start : start + 2 * width].roll(width, 1)
    order = [2, 3, 0, 1, *range(4, 8), 10, 11, 8, 9, *range(12, encoder.d_output)]
    torch.testing.assert_close(encoder(swapped, rl2), encoder(observations, rl2)[:, order])


def test_the_match_up_encoder_treats_all_slots_of_a_kind_alike():
    torch.manual_seed(0)
    encoder = MatchupTstepEncoder(with_matchups(SPACES), d_model=8, features_per_action=3)
    turn = {key: torch.rand(2, *shape) for key, shape in SHAPES.items()}
    swapped = turn | {"move_features": turn["move_features"][:, [1, 0, 2, 3]]}
    swapped["team_features"] = turn["team_features"][:, [0, 1, 2, 3, 5, 4]]
    (actions, summary), (swapped_actions, same_summary) = (encoder(x, None).split([27, 8], 1) for x in (turn, swapped))
    torch.testing.assert_close(actions.view(2, 9, 3)[:, [1, 0, 2, 3, 4, 5, 6, 8, 7]].flatten(1), swapped_actions)
    torch.testing.assert_close(summary, same_summary)
    with pytest.raises(UserError, match="Bind ShowdownTask.observation = 'matchups'"):
        MatchupTstepEncoder(SPACES)
