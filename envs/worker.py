"""A worker process: `python -m ginrl.envs.worker SOCKET MEMORY`, both inherited file descriptors.

It is a fresh interpreter, not a fork or a multiprocessing child: it imports neither torch nor the user's main script.
"""

import importlib
import mmap
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection

import gin

from .host import Host, observation_arrays
from .pool import Binding


def _bind(bindings: list[Binding]) -> None:
    """Applies the lines for what this process has imported; one line's imports may make another apply."""
    while ready := [binding for binding in bindings if binding[0] in gin.config._REGISTRY]:  # pyright: ignore
        for _, line, modules in ready:
            for module in modules:
                importlib.import_module(module)
            gin.parse_config(line)
        bindings = [binding for binding in bindings if binding not in ready]


def _end_with(parent: int) -> None:
    """An idle worker sees its socket close, but one inside a hung simulator would outlive a killed run."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main(socket: int, memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the main process's to handle
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    connection = Connection(socket)
    sys.path[:], bindings, scope = connection.recv()
    task, split, script, spaces, count = connection.recv()
    _bind(bindings)
    host = Host(task, split, script, spaces, observation_arrays(spaces, count, mmap.mmap(memory, 0)))
    try:
        with gin.config_scope(scope):
            while True:
                connection.send(host.run(connection.recv()))
    except (EOFError, ConnectionError):
        host.close()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]))
