"""Runs a small policy's acting step as one traced call, since Python's share of its time is otherwise the largest.

torch.compile would take longer to build the step than a run spends on acting, and an FX graph still pays Python for
each operation. A trace takes a twentieth of a second, calls the same kernels, and holds no GIL while it runs.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Timesteps
from ..encoders.layers import PACK_FROM
from ..encoders.packing import to_device

TRACE_AFTER = 100  # calls of one kind, by when the time lost without a trace is about that of making one
MOST_WEIGHTS = 500_000  # a larger network spends its time in matmuls, and gains more from packed weights

Step = Callable[..., dict[str, Tensor]]  # takes the slots (S,), their Timesteps, and flags


class TracedStep:
    """Calls `step` on arrays, and returns arrays. The results are the same with a trace as without.

    A trace would freeze a branch or a counter in Python, so a network with a user's own module gets none. `memory`
    gives the tensors that `step` updates in place, or is None if it keeps anything else.
    """

    def __init__(
        self, step: Step, networks: Sequence[nn.Module], device: torch.device, memory: Callable[[], list[Tensor]] | None
    ) -> None:
        self._step = step
        self._network = nn.ModuleList(networks)
        self._to_device = torch.from_numpy if device.type == "cpu" else partial(to_device, device=device)
        is_ours = all(type(each).__module__.startswith(("ginrl.", "torch.nn.")) for each in self._network.modules())
        sizes = [each.numel() for each in self._network.parameters()]
        is_small = sum(sizes) <= MOST_WEIGHTS and max(sizes, default=0) < PACK_FROM  # a packed one rounds otherwise
        self._memory = memory if is_ours and is_small and device.type == "cpu" else None
        self._calls: Counter[Hashable] = Counter()
        self._traces: dict[Hashable, Callable[[list[Tensor]], dict[str, Tensor]]] = {}

    @torch.inference_mode()
    def __call__(self, slots: np.ndarray, steps: Timesteps[np.ndarray], *flags: bool) -> dict[str, np.ndarray]:
        index, inputs = self._to_device(slots), steps.map(self._to_device)
        kind = (len(slots), *flags)
        self._calls[kind] += 1
        if self._memory is None or self._calls[kind] < TRACE_AFTER or torch.is_autocast_enabled("cpu"):
            outputs = self._step(index, inputs, *flags)
        else:
            given = [index, inputs.time, inputs.rl2, *(inputs.observations[key] for key in sorted(inputs.observations))]
            given += [] if inputs.illegal is None else [inputs.illegal]
            if kind in self._traces:
                with torch.jit.optimized_execution(False):  # fused kernels would round otherwise  # pyright: ignore
                    outputs = self._traces[kind](given)
            else:
                outputs = self._trace(kind, given, self._memory(), partial(self._step, index, inputs, *flags))
        return {name: output.numpy(force=True) for name, output in outputs.items()}

    def _trace(
        self, kind: Hashable, given: list[Tensor], memory: list[Tensor], step: Callable[[], dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        """Takes the step, and keeps its trace. The tracer knows a tensor by its identity, so whatever changes between
        calls is made an argument, although `step` does not read it from there."""
        kept = [*self._network.parameters(), *self._network.buffers(), *memory]
        outputs: dict[str, Tensor] = {}

        def traced(given: list[Tensor], kept: list[Tensor]) -> dict[str, Tensor]:
            outputs.update(step())
            return dict(outputs)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that shapes become constants, and that torch prefers its compiler
            trace: Any = torch.jit.trace(traced, (given, kept), check_trace=False, strict=False)
        self._traces[kind] = lambda given: trace(given, kept)
        return outputs
