"""The device, the precision and the processes that a run uses, through accelerate."""

import ctypes
import os
import platform
from contextlib import nullcontext
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import InitProcessGroupKwargs, broadcast, gather_object, parse_flag_from_env
from torch import Tensor, nn

from ...data import UserError

T = TypeVar("T")

RANK_TIMEOUT = 3600.0  # seconds for which one rank may lag behind, as when it loads data
# Parameters of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3


def _keep_freed_memory() -> None:
    """Stops glibc from releasing freed memory, which would cost page faults on every update."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)  # its largest value
        mallopt(M_TRIM_THRESHOLD, 2**30)


def _best_precision(on_cuda: bool) -> str:
    """bf16 on a card or a CPU that has instructions for it, and float32 elsewhere."""
    if on_cuda:
        return "bf16" if torch.cuda.get_device_capability() >= (8, 0) else "no"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"  # pyright: ignore[reportPrivateUsage]


class DistributedRuntime:
    """This process's place in the run. A rank is one of the processes that train together."""

    def __init__(self, mixed_precision: str = "no", timeout: float = RANK_TIMEOUT, device: str = "auto") -> None:
        """A rank waits up to `timeout` seconds for the others. The first runtime of a process fixes that time."""
        cpu = device == "cpu" or parse_flag_from_env("ACCELERATE_USE_CPU")
        on_cuda = not cpu and torch.cuda.is_available()
        if device == "cuda" and not on_cuda:
            cause = "ACCELERATE_USE_CPU is set" if cpu else f"torch {torch.__version__} sees no CUDA device"
            raise UserError(f"Run.device = 'cuda', but {cause}. To use the CPU, bind Run.device = 'cpu'.")
        if mixed_precision == "auto":
            mixed_precision = _best_precision(on_cuda)
        process_group = InitProcessGroupKwargs(backend=None, timeout=timedelta(seconds=timeout))
        # accelerate keeps the first precision and device that a process asks for, and has no public way to change
        # them. A program may call `train` more than once.
        changes_device = PartialState._shared_state.get("_cpu", cpu) != cpu  # pyright: ignore[reportPrivateUsage]
        AcceleratorState._reset_state(changes_device)  # pyright: ignore[reportPrivateUsage]
        try:
            self._accelerator = Accelerator(mixed_precision=mixed_precision, cpu=cpu, kwargs_handlers=[process_group])
        except ValueError as error:
            raise UserError(f"Experiment.mixed_precision = '{mixed_precision}' cannot run here: {error}") from error
        self.device: torch.device = self._accelerator.device
        self.rank: int = self._accelerator.process_index
        self.ranks: int = self._accelerator.num_processes
        if mixed_precision == "fp16" and self.device.type == "cpu":
            raise UserError("Experiment.mixed_precision = 'fp16' needs a GPU. On a CPU use 'bf16' or 'no'.")
        if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > self.ranks:
            raise UserError("Several processes were launched, but there is no GPU. Bind Run.device = 'cpu'.")
        if self.device.type == "cpu":
            _keep_freed_memory()
        # cuDNN's attention builds a plan for each new shape, in up to a second (PyTorch pull request 155958). Acting
        # has a new shape for each number of environments, and a language model for each token.
        torch.backends.cuda.enable_cudnn_sdp(False)
        # torch's own, since a compiled graph cannot hold accelerate's.
        half = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(mixed_precision)
        self.autocast: Any = partial(torch.autocast, self.device.type, half) if half else nullcontext
        self.scaler: Any = self._accelerator.scaler  # torch's GradScaler for fp16, and otherwise None

    @property
    def writes(self) -> bool:
        """Whether this rank writes the run's files. Only the first does."""
        return self.rank == 0

    def sum(self, local: Tensor) -> Tensor:
        """The sum of a tensor over all ranks."""
        if self.ranks == 1:
            return local
        total = local.clone()
        torch.distributed.all_reduce(total)  # which, unlike accelerate's wrapper, can be compiled
        return total

    def gather(self, items: list[Any]) -> list[Any]:
        """The items of all ranks, in the order of the ranks."""
        return gather_object(items)

    def from_first(self, value: T) -> T:
        """The first rank's value, so that all ranks take one decision."""
        return self.gather([value])[0]

    @torch.no_grad()
    def share_weights(self, module: nn.Module) -> None:
        """Gives every rank the first rank's parameters and buffers."""
        if self.ranks > 1:
            for tensor in (*module.parameters(), *module.buffers()):
                shared = tensor.to(self.device).contiguous()
                broadcast(shared)
                tensor.copy_(shared)

    def barrier(self) -> None:
        """Waits until every rank has reached this point."""
        self._accelerator.wait_for_everyone()
