"""Rows that share tokens are read once, and give the gradient that they give one by one."""

from functools import partial

import gin
import numpy as np
import pytest
import torch
from toy_language import NARROW, WORDS
from toy_trial import Trial

from ginrl.agent.language import RandomModel
from ginrl.agent.language.gigpo import entropy
from ginrl.agent.language.layout import padded, prefix_tree
from ginrl.agent.language.rows import Row, micro_batches


def test_a_worked_tree():
    tree = prefix_tree([[7, 9], [7, 8, 5], [6], [7, 8], [7, 9]])
    assert tree.tokens.tolist() == [[6, 7, 8, 5, 9]]
    assert [places.tolist() for places in tree.places] == [[1, 4], [1, 2, 3], [0], [1, 2], [1, 4]]
    inputs = tree.inputs(torch.device("cpu"))
    assert inputs["position_ids"].tolist() == [[0, 0, 1, 2, 1]]
    visible = [row.nonzero().flatten().tolist() for row in inputs["attention_mask"][0, 0]]
    assert visible == [[0], [1], [1, 2], [1, 2, 3], [1, 4]]


def test_long_prompts_take_a_tree_only_if_they_share_much():
    pages = np.random.default_rng(0).integers(1000, size=(4, 4000)).tolist()
    different = [[1] * 50 + page for page in pages]
    one_page = [pages[0] + page[:20] for page in pages]
    assert padded(different).cost(1536) < prefix_tree(different).cost(1536)
    assert padded(one_page).cost(1536) > prefix_tree(one_page).cost(1536)


def test_equal_rows_count_once_in_a_micro_batch():
    rows = [Row([1], [2]), Row([1, 1], [2]), Row([1], [2], advantage=1.0), Row([1], [3])]
    assert list(micro_batches(rows, 2)) == [[rows[0], rows[2], rows[3]], [rows[1]]]


@pytest.mark.parametrize(
    "architecture, entropy_coeff, checkpointing",
    [("qwen2", 0.1, True), ("llama", 0.0, False), ("qwen3", 0.1, False), ("phi3", 0.1, False)],
)
def test_an_update_reads_fewer_tokens_for_the_gradient_of_single_rows(architecture, entropy_coeff, checkpointing):
    gin.bind_parameter("GiGPO.entropy_coeff", entropy_coeff)
    config = NARROW | {"pad_token_id": 0, "head_dim": 16, "initializer_range": 0.2}
    model = partial(RandomModel, WORDS, architecture, config)
    trial = Trial(model_type=model, noise_type=None, gradient_checkpointing=checkpointing)
    trial.optim.grad_clip = None
    agent, network = trial.agent, trial.agent.network
    rows = trial.rows()[::3]
    # Copies with other advantages and other ratios, some of which are clipped.
    rows += [row._replace(advantage=a, log_probs=row.log_probs + a / 4) for row in rows for a in (-1.0, 0.0, 0.5)]
    rows[0] = rows[0]._replace(advantage=0.0)

    total = 0
    for row in rows:
        logits = network.model(torch.tensor([row.prompt + row.response[:-1]]), use_cache=False).logits
        distributions = logits[0, len(row.prompt) - 1 :].log_softmax(-1)
        log_ratio = distributions[range(len(row.response)), row.response] - torch.from_numpy(row.log_probs)
        surrogate = agent.algorithm.surrogate(log_ratio, torch.tensor(row.advantage))
        total += (surrogate - entropy_coeff * entropy(distributions)).sum()
    mean = total / sum(len(row.response) for row in rows)
    parameters = list(trial.optim.parameters.values())
    expected = torch.autograd.grad(mean, parameters)

    shapes = []
    network.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    metrics = agent._update(rows, agent.losses.gigpo, None, trial.optim)
    torch.testing.assert_close(metrics["loss"], mean.detach())
    torch.testing.assert_close([p.grad for p in parameters], list(expected), rtol=1e-4, atol=1e-6)
    assert sum(map(np.prod, shapes)) < sum(len(row.prompt + row.response) for row in rows) / 3
    longest = max(len(row.prompt + row.response) for row in rows)
    assert any(length > longest for _, length in shapes) == (architecture != "phi3")  # only a tree is longer


def test_without_an_entropy_bonus_rows_with_no_advantage_are_not_read_but_adam_still_steps():
    gin.bind_parameter("GiGPO.entropy_coeff", 0.0)
    trial = Trial(noise_type=None)
    agent = trial.agent
    rows = [row._replace(advantage=number % 3 - 1.0) for number, row in enumerate(trial.rows())]
    assert [row.advantage for row in agent.losses.rows_with_gradient(rows)] == 8 * [-1, 1]
    trial.step()
    before = trial.weights()
    metrics = agent._update([row._replace(advantage=0.0) for row in rows], agent.losses.gigpo, None, trial.optim)
    assert metrics["grad_norm"] == 0
    assert any(not torch.equal(before[name], value) for name, value in trial.weights().items())
