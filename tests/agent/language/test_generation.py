from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from toy_language import NARROW, WORDS
from toy_trial import Trial

from ginrl.agent.language import Prompt, RandomModel
from ginrl.agent.language.chat import Chat
from ginrl.agent.language.generation import generate
from ginrl.data import UserError

PROMPTS = [[5, 6, 7, 8, 1], [9, 1], [5, 6, 7, 8, 1], [10, 3, 1], [7], [6, 6, 4], [5, 6, 7, 9, 1], [5, 6, 7]]


def network_of(architecture="qwen2", **config):
    config = NARROW | {"pad_token_id": 0, "head_dim": 16, "initializer_range": 0.2} | config
    return Trial(model_type=partial(RandomModel, WORDS, architecture, config)).agent.network


def input_shapes(network):
    shapes = []
    embedding = network.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: shapes.append(tuple(inputs[0].shape)))
    return shapes


@pytest.mark.parametrize(
    "architecture, config", [("qwen2", {}), ("llama", {}), ("qwen3", {}), ("mistral", {"sliding_window": 3})]
)
def test_any_batches_and_chunks_generate_what_transformers_does_row_by_row(architecture, config):
    network = network_of(architecture, **config)
    assert network.plain_attention == (not config)
    stops = [int(generate(network, PROMPTS, [], 6, 1.0, None, 9).tokens[1, 2])]
    expected = []
    for prompt in PROMPTS:
        tokens = network.model.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False, eos_token_id=stops)
        expected.append(tokens[0, len(prompt) :].tolist())
    assert len(set(map(len, expected))) > 1
    for batch_size, prefill_tokens in [(5, None), (None, None), (None, 14), (None, 1)]:
        replies = generate(network, PROMPTS, stops, 6, 1.0, None, batch_size, prefill_tokens)
        assert [row[:length].tolist() for row, length in zip(replies.tokens, replies.lengths, strict=True)] == expected


def test_prompts_are_read_in_chunks_and_then_each_different_unfinished_reply_is_one_row():
    network = network_of()
    shapes = input_shapes(network)
    prompts = 6 * PROMPTS
    replies = generate(network, prompts, [0, 3], 5, 1.0, torch.Generator().manual_seed(0), None, prefill_tokens=10)
    chunks, steps = shapes[:-4], shapes[-4:]
    assert len(chunks) > 1 and max(map(np.prod, chunks)) <= 10
    for step, shape in enumerate(steps, 1):
        live = np.flatnonzero(replies.lengths > step)
        assert shape == (len({(*prompts[row], -1, *replies.tokens[row, :step]) for row in live}), 1)
        assert shape[0] <= len(live) < len(prompts)

    responses = [row[:length].tolist() for row, length in zip(replies.tokens, replies.lengths, strict=True)]
    sampled = replies.log_probs[np.arange(5) < replies.lengths[:, None]]
    torch.testing.assert_close(torch.from_numpy(sampled), network(prompts, responses, 1.0, separate=True).log_probs)


def test_replies_to_one_prompt_are_independent_samples():
    network = network_of()
    first = generate(network, 4000 * [[5, 1]], [], 1, 0.7, torch.Generator().manual_seed(0), None).tokens[:, 0]
    [expected] = network([[5, 1]], [[0]], 0.7).distributions.exp().tolist()
    assert np.bincount(first, minlength=len(expected)) / 4000 == pytest.approx(expected, abs=0.025)


class Waits(TorchFunctionMode):
    """Counts the calls that read a tensor's values, for which a GPU must finish its work."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("cpu", "item", "tolist", "nonzero", "__bool__", "__int__", "__float__")
        return function(*args, **(kwargs or {}))


def test_a_token_takes_one_wait_for_the_device():
    network = network_of()
    counts = []
    for tokens in (1, 6):
        with Waits() as waits:
            replies = generate(network, 3 * PROMPTS, [0], tokens, 1.0, torch.Generator().manual_seed(0), None)
        counts.append(waits.count)
    assert replies.lengths.min() < replies.lengths.max() == 6 and counts[1] - counts[0] == 5


@pytest.mark.parametrize("generator", [None, torch.Generator()])
def test_a_model_that_gives_nan_is_named(generator):
    network = network_of()
    network.model.lm_head.weight[2] = torch.nan
    with pytest.raises(UserError, match="output is NaN"):
        generate(network, PROMPTS, [0], 2, 1.0, generator, None)


def test_a_reply_stops_at_its_closing_tag_only_on_request():
    for stops in (False, True):
        trial = Trial(stop_at_closing_tag=stops)
        close = trial.agent.chat.tokenizer.convert_tokens_to_ids("</action>")
        replies = [row.response for row in trial.rows()]
        assert any(close in reply for reply in replies)
        assert any(close in reply[:-1] for reply in replies) != stops
    assert trial.step()[0]["ratio_error"] < 1e-5


@pytest.mark.parametrize(
    "pieces, lowercase, closing",
    [
        (["<action>go[x]</action>", " and so on"], True, "<action>go[x]</action>"),
        (list("<action>a > b</action>>"), True, "<action>a > b</action>"),
        (["</ACTION>", "</action>"], True, "</ACTION>"),
        (["</ACTION>", "</action>"], False, "</ACTION></action>"),
        (["</action>.", "More"], True, "</action>."),
    ],
)
def test_the_closing_tag_is_found_however_it_is_split(pieces, lowercase, closing, smollm_tokenizer):
    chat = Chat(smollm_tokenizer, Prompt(lowercase=lowercase), 99, 99, ())
    tokens = np.concatenate([smollm_tokenizer.encode(piece) for piece in pieces])
    length = next(length for length in range(1, len(tokens) + 1) if chat.closes_action(tokens[:length]))
    assert chat.text(tokens[:length].tolist()) == closing
