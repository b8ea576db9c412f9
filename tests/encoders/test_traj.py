from functools import partial

import pytest
import torch

from ginrl.data import UserError
from ginrl.encoders import FFTrajEncoder, FlashAttention, GRUTrajEncoder, TformerTrajEncoder, VanillaAttention
from ginrl.encoders.kv_cache import announce_time
from ginrl.encoders.layers import Linear, SigmaLinear

transformer = partial(TformerTrajEncoder, d_model=16, n_heads=2, d_ff=24, n_layers=2)
ENCODERS = {
    "transformer": transformer,
    "plain": partial(transformer, sigma_reparam=False, normformer_norms=False, head_scaling=False, norm="rmsnorm"),
    "rotary": partial(transformer, position="rotary"),
    "vanilla": partial(transformer, attention_type=VanillaAttention),
    "window": partial(transformer, attention_type=partial(FlashAttention, window_size=(2, 0))),
    "uneven heads": partial(transformer, d_model=17, n_heads=3),
    "gru": partial(GRUTrajEncoder, d_hidden=12, d_output=16),
    "feed-forward": partial(FFTrajEncoder, d_model=16),
}
each_encoder = pytest.mark.parametrize("make", ENCODERS.values(), ids=ENCODERS)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def times(lengths):
    return torch.cat([torch.arange(length) for length in lengths])


@torch.inference_mode()
def act(encoder, streams):
    """Each slot plays its episodes one after another, and drops out when they are over. Returns states per slot."""
    inputs, clocks = [torch.cat(s) for s in streams], [times(map(len, s)) for s in streams]
    memory, states = encoder.new_memory(len(streams)), [[] for _ in streams]
    for tick in range(max(map(len, inputs))):
        live = [slot for slot, x in enumerate(inputs) if tick < len(x)]
        x, time = (torch.stack([source[slot][tick] for slot in live]) for source in (inputs, clocks))
        for slot, state in zip(live, encoder.step(x, time, memory, torch.tensor(live)), strict=True):
            states[slot].append(state)
    return [torch.stack(rows) for rows in states]


@each_encoder
def test_cached_acting_equals_a_full_pass(make):
    encoder = make(5, 13).eval()
    streams = [[torch.randn(length, 5) for _ in range(3)] for length in (3, 5, 8, 13)]
    for episodes, acted in zip(streams, act(encoder, streams), strict=True):
        lengths = tuple(map(len, episodes))
        torch.testing.assert_close(acted, encoder(torch.cat(episodes), times(lengths), lengths), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("position", ["sinusoidal", "rotary"])
def test_acting_past_the_context_equals_a_sliding_window(position):
    encoder = transformer(5, 4, position=position).eval()
    sliding = transformer(5, 30, position=position, attention_type=partial(VanillaAttention, window_size=(3, 0))).eval()
    sliding.load_state_dict(encoder.state_dict())
    x = torch.randn(30, 5)
    torch.testing.assert_close(act(encoder, [[x]])[0], sliding(x, torch.arange(30), (30,)), atol=2e-5, rtol=1e-4)


def test_a_cache_that_grows_and_then_wraps_equals_a_sliding_window():
    encoder = transformer(5, 260).eval()
    sliding = transformer(5, 300, attention_type=partial(VanillaAttention, window_size=(259, 0))).eval()
    sliding.load_state_dict(encoder.state_dict())
    streams = [[torch.randn(length, 5) for length in lengths] for lengths in ((270, 9), (70, 3, 66), (9,))]
    for episodes, acted in zip(streams, act(encoder, streams), strict=True):
        lengths = tuple(map(len, episodes))
        torch.testing.assert_close(acted, sliding(torch.cat(episodes), times(lengths), lengths), atol=2e-5, rtol=1e-4)


@torch.inference_mode()
def test_the_cache_holds_and_reads_only_what_the_episodes_have_filled():
    encoder, x, slots = transformer(5, 10**9).eval(), torch.randn(2, 5), torch.arange(2)
    memory = encoder.new_memory(2)
    first = encoder.step(x, torch.tensor([0, 0]), memory, slots)
    assert [cache.shape[3] for cache in memory.layers.values()] == [64, 64]
    encoder.step(x, torch.tensor([64, 1]), memory, slots)
    for cache in memory.layers.values():
        assert cache.shape[3] == 128
        cache[:, :, :, 64:] = torch.nan  # would spread even through a mask
    assert torch.equal(encoder.step(x, torch.tensor([0, 0]), memory, slots), first)


def test_with_an_announced_time_the_cache_reads_nothing_back_from_its_device():
    memory, indices = transformer(5, 1000).new_memory(2), torch.arange(2, device="meta")  # has no values to read
    announce_time(memory, 70)
    ring = memory.ring(indices, indices, 1000)
    cache = memory.store(None, torch.empty(2, 2, 3, 8, device="meta"), ring)
    assert ring.read(cache)[0].shape == (2, 3, 128, 8) and ring.visible.shape == (2, 1, 1, 128)
    with pytest.raises(RuntimeError, match="meta"):  # an announcement holds for one step
        memory.ring(indices, indices, 1000)


@each_encoder
def test_no_step_sees_the_future_or_another_window(make):
    encoder, lengths = make(5, 8).eval(), (3, 1, 6)
    jacobian = torch.autograd.functional.jacobian(
        lambda x: encoder(x, times(lengths), lengths)[:, 0], torch.randn(10, 5)
    )
    sees = jacobian.abs().sum(-1) > 0
    allowed = torch.block_diag(*(torch.ones(n, n).tril() for n in lengths)).bool()
    assert not (sees & ~allowed).any()
    assert sees.diagonal().all()
    assert sees[9, 8] == (make is not ENCODERS["feed-forward"])


@each_encoder
def test_no_linear_layer_sees_filler(make):
    encoder, rows = make(5, 8), set()
    for module in encoder.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda _, inputs, output: rows.add(inputs[0].shape[:-1].numel()))
    encoder(torch.randn(10, 5), times((3, 1, 6)), (3, 1, 6))
    assert rows == {10}


@pytest.mark.parametrize(("position", "shifts"), [("sinusoidal", True), ("rotary", False)])
def test_only_sinusoidal_positions_show_the_step_index(position, shifts):
    encoder, x, time = transformer(5, 8, position=position).eval(), torch.randn(6, 5), torch.arange(6)
    assert torch.allclose(encoder(x, time, (6,)), encoder(x, time + 100, (6,)), atol=1e-4) != shifts
    swapped = x[[1, 0, 2, 3, 4, 5]]
    assert not torch.equal(encoder(x, time, (6,))[-1], encoder(swapped, time, (6,))[-1])


def test_sigma_reparam_holds_the_spectral_norm_at_gamma():
    layer = SigmaLinear(6, 4, bias=False)
    with torch.no_grad():
        layer.weight.copy_(5 * torch.randn(4, 6))
        layer.gamma.fill_(2)
    for _ in range(100):
        weight = layer(torch.eye(6))
    assert torch.linalg.matrix_norm(weight, 2).item() == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize("kind", [Linear, SigmaLinear])
@pytest.mark.parametrize("width", [6, 512], ids=["plain", "packed"])
def test_the_acting_weight_is_computed_once_and_follows_every_change(monkeypatch, kind, width):
    layer, x, calls = kind(width, 256), torch.randn(3, width), []
    compute, acting = layer.effective_weight, torch.inference_mode()(layer)
    monkeypatch.setattr(layer, "effective_weight", lambda: calls.append(1) or compute())
    first = {name: value.clone() for name, value in layer.eval().state_dict().items()}
    before = [acting(x) for _ in range(3)][-1]
    assert len(calls) == 1
    layer.train()(x).square().sum().backward()
    torch.optim.AdamW(layer.parameters(), 0.01, fused=True).step()
    torch.testing.assert_close(layer.eval()(x), acting(x))
    assert not torch.allclose(acting(x), before)
    layer.load_state_dict(first)
    assert torch.equal(acting(x), before)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"n_heads": 32}, "n_heads"),
        ({"qkv_init": "xavier"}, "sigma_reparam"),
        ({"position": "rotary", "d_model": 18}, "even head width"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        transformer(5, 8, **settings)


def test_the_rescaled_weight_has_the_gradient_of_its_formula():
    layer, x = SigmaLinear(5, 3).eval(), torch.randn(4, 5)
    by_formula = layer.gamma * layer.weight / (layer.u @ layer.weight @ layer.v)
    expected = torch.autograd.grad((x @ by_formula.T + layer.bias).square().sum(), [layer.weight, layer.gamma])
    torch.testing.assert_close(torch.autograd.grad(layer(x).square().sum(), [layer.weight, layer.gamma]), expected)
