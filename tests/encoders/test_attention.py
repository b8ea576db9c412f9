"""Every back end that can run here is held to VanillaAttention, which is held to a loop over rows."""

import logging

import pytest
import torch

from ginrl.data import UserError
from ginrl.encoders import FlashAttention, VanillaAttention
from ginrl.encoders.attention import choose_backend, unsupported_reason
from ginrl.encoders.packing import Packing, Ring

HEADS, WIDTH = 3, 16
LENGTHS = [(7, 7, 7), (1, 9, 4, 33), (5,)]
WINDOWS = [(-1, -1), (0, 0), (3, 0), (3, 2), (50, -1)]
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 6e-2, torch.float16: 8e-3}
CASES = [
    ("sdpa", "cpu", torch.float32),
    ("sdpa", "cpu", torch.bfloat16),
    pytest.param("sdpa", "cuda", torch.float32, marks=pytest.mark.cuda),
    *(
        pytest.param(backend, "cuda", dtype, marks=pytest.mark.cuda)
        for backend in ("sdpa", "torch_varlen", "flash_attn")
        for dtype in (torch.bfloat16, torch.float16)
    ),
]


def available(backend, device, dtype):
    if reason := unsupported_reason(backend, torch.device(device), dtype, WIDTH, False):
        pytest.skip(f"{backend} cannot run: {reason}")
    torch.manual_seed(0)


def close(ours, reference, dtype):
    torch.testing.assert_close(ours.float().cpu(), reference, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("lengths", LENGTHS)
def test_vanilla_equals_a_loop_over_rows(lengths, window):
    qkv = torch.randn(sum(lengths), 3, HEADS, WIDTH, generator=torch.Generator().manual_seed(0))
    rows = []
    for part in qkv.split(lengths):
        for t in range(len(part)):
            seen = part[0 if window[0] < 0 else max(0, t - window[0]) : t + 1]
            weights = (torch.einsum("hd,shd->hs", part[t, 0], seen[:, 1]) / WIDTH**0.5).softmax(-1)
            rows.append(torch.einsum("hs,shd->hd", weights, seen[:, 2]))
    close(VanillaAttention(window_size=window)(qkv, Packing(lengths, qkv.device)), torch.stack(rows), torch.float32)


@pytest.mark.parametrize(("backend", "device", "dtype"), CASES)
def test_a_back_end_equals_vanilla_forward_and_backward(backend, device, dtype):
    available(backend, device, dtype)
    for lengths in LENGTHS:
        for window in WINDOWS:
            exact = torch.randn(sum(lengths), 3, HEADS, WIDTH).to(dtype).float().requires_grad_()
            fast = exact.detach().to(device, dtype).requires_grad_()
            reference = VanillaAttention(window_size=window)(exact, Packing(lengths, exact.device))
            ours = FlashAttention(window_size=window, backend=backend)(fast, Packing(lengths, fast.device))
            pull = torch.randn_like(reference)
            reference.backward(pull)
            ours.backward(pull.to(ours))
            close(ours, reference, dtype)
            close(fast.grad, exact.grad, dtype)


@pytest.mark.parametrize(("backend", "device", "dtype"), CASES)
@pytest.mark.parametrize("slots", [[0, 1, 2, 3], [1, 3]])
def test_a_back_end_equals_vanilla_on_a_cache(backend, device, dtype, slots):
    available(backend, device, dtype)
    slots = torch.tensor(slots)
    cache, q = torch.randn(4, 2, HEADS, 6, WIDTH).to(dtype), torch.randn(len(slots), HEADS, WIDTH).to(dtype)
    time = torch.tensor([0, 3, 5, 20])[slots]
    reference = VanillaAttention().step(q.float(), cache.float(), Ring(time, slots, 6))
    ring = Ring(time.to(device), slots.to(device), 6)
    close(FlashAttention(backend=backend).step(q.to(device), cache.to(device), ring), reference, dtype)


def test_the_log_names_the_back_end_once(caplog):
    choose_backend.cache_clear()
    with caplog.at_level(logging.INFO, "ginrl"):
        for _ in range(2):
            FlashAttention()(torch.randn(2, 3, HEADS, WIDTH), Packing((2,), torch.device("cpu")))
    assert caplog.messages == ["Attention runs on sdpa (cpu, torch.float32)."]


@pytest.mark.parametrize("backend", ["flash_attn", "torch_varlen"])
def test_a_back_end_that_cannot_run_says_why(backend):
    with pytest.raises(UserError, match=f"'{backend}' cannot run here: .*NVIDIA GPU"):
        FlashAttention(backend=backend)(torch.randn(2, 3, HEADS, WIDTH), Packing((2,), torch.device("cpu")))


@pytest.mark.parametrize("reach", [0, 5, 32, 40])
@pytest.mark.parametrize("lengths", [(192,), (170, 170), (3, 200, 1, 41, 165)], ids=["whole", "equal", "ragged"])
def test_a_sliding_window_in_blocks_equals_vanilla_forward_and_backward(lengths, reach):
    torch.manual_seed(0)
    qkv, packing = torch.randn(sum(lengths), 3, HEADS, WIDTH, requires_grad=True), Packing(lengths, torch.device("cpu"))
    reference, ours = (kind(window_size=(reach, 0))(qkv, packing) for kind in (VanillaAttention, FlashAttention))
    pull = torch.randn_like(reference)
    close(ours, reference, torch.float32)
    close(*(torch.autograd.grad(output, qkv, pull)[0] for output in (ours, reference)), torch.float32)


def test_a_sliding_window_keeps_memory_in_proportion_to_the_context():
    def saved_for_backward(rows):
        qkv, sizes = torch.randn(rows, 3, 1, 4, requires_grad=True), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()) or x, lambda x: x):
            FlashAttention(window_size=(64, 0))(qkv, Packing((rows,), qkv.device))
        return sum(sizes)

    assert saved_for_backward(10_240) == 10 * saved_for_backward(1024)
