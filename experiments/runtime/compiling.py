"""Runs a function as one compiled graph, or says why it cannot and runs it eagerly."""

import logging
import os
import shutil
from collections.abc import Callable
from typing import Any

import torch

log = logging.getLogger("ginrl")
EAGER = "The update is not compiled, since %s. It is the same update, but slower."


class Compiled:
    """Compiles `function`, which may call `torch.autograd.grad`, on its first call with each kind of argument.

    On a GPU the graph is also captured by CUDA graphs.
    """

    def __init__(self, function: Callable[..., Any], device: torch.device) -> None:
        self._eager = function
        self._on_gpu = device.type == "cuda"
        self._compiled: Callable[..., Any] | None = None
        compiler = os.environ.get("CXX", "g++")  # the one that torch looks for on Linux
        if shutil.which(compiler) is None:
            log.warning(EAGER, f"the C++ compiler '{compiler}' is not installed")
            return
        log.info("Compiling the update. That takes about a minute the first time, and seconds in later runs.")
        # fallback_random draws the same random numbers as an eager update does.
        options: dict[str, Any] = {"fallback_random": True, "triton.cudagraphs": self._on_gpu}
        options |= {"cpp_wrapper": not self._on_gpu, "cpp_wrapper_build_separate": True, "size_asserts": False}
        try:
            # Torch keeps only a few graphs for each function, and an earlier phase's are of no more use.
            torch.compiler.reset()
            compiled = torch.compile(function, fullgraph=True, dynamic=False, options=options)
            self._compiled = torch._dynamo.config.patch(trace_autograd_ops=True)(compiled)
        except OSError as error:
            log.warning(EAGER, f"torch cannot make its cache ({error})")

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            return self._eager(*arguments)
        from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

        try:
            if self._on_gpu:
                torch.compiler.cudagraph_mark_step_begin()
            return self._compiled(*arguments)
        except (TorchDynamoException, FailOnRecompileLimitHit, OSError) as error:  # OSError: an unwritable cache
            cause = str(error).strip().partition("\n")[0]
            log.warning(EAGER, f"torch cannot make one graph of it ({cause})")
            self._compiled = None
            return self._eager(*arguments)
