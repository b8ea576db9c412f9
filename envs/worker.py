"""A worker process: `python -m ginrl.envs.worker SOCKET MEMORY`, where both are inherited file descriptors.

It is a fresh interpreter, not a fork or a multiprocessing child, so it imports neither torch nor the user's script.
"""

import importlib
import mmap
import sys
from multiprocessing.connection import Connection
from typing import Any

import gin.config

from .pool import WorkerBinding
from .runner import EnvRunner, observation_arrays


def bind_lazily(bindings: list[WorkerBinding]) -> None:
    """Applies each configurable's gin bindings when it is first called in this process.

    This wraps gin's private `_get_bindings`, since neither way with its public functions will do:

    - Applying every binding at the start imports every configurable's module, and so torch. That makes a
      worker about five times as slow to start, and as large.
    - Applying only those of the modules that are already imported drops the bindings of a simulator that a task imports
      inside `make`, and the run would go on with that simulator's defaults.
    """
    gin_internals: Any = gin.config
    get_bindings = gin_internals._get_bindings
    pending: dict[str, list[WorkerBinding]] = {}  # by the configurable's full name, which gin calls its selector
    for binding in bindings:
        pending.setdefault(binding[0], []).append(binding)

    def apply_and_get_bindings(selector: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        for _, line, modules in pending.pop(selector, ()):
            for module in modules:
                importlib.import_module(module)
            gin.parse_config(line)
        return get_bindings(selector, *args, **kwargs)

    gin_internals._get_bindings = apply_and_get_bindings
    # `gin.query_parameter` reads a binding without calling its configurable, so bind what is already registered now.
    registered = [selector for selector in pending if selector in gin_internals._REGISTRY]
    for selector in registered:
        apply_and_get_bindings(selector)


def main(socket: int, memory: int) -> None:
    """Answers commands until the main process closes the socket."""
    connection = Connection(socket)
    sys.path[:], sys.meta_path[:0], bindings, scope = connection.recv()
    task, split, script, spaces, slots = connection.recv()
    bind_lazily(bindings)
    shared = mmap.mmap(memory, 0)
    with gin.config_scope(scope):
        runner = EnvRunner(task, split, script, spaces, observation_arrays(spaces, slots, shared))
        runner.busy = memoryview(shared)[-slots:]
        try:
            while True:
                connection.send(runner.run(connection.recv()))
        except (EOFError, ConnectionError):
            runner.close()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
