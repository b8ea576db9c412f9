"""Records a step of many environments with one write."""

import numpy as np


class Tape:
    """Named arrays of shape (slots, steps, ...), which grow as they are written to."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._arrays: dict[str, np.ndarray] = {}

    def write(self, slots: np.ndarray, steps: np.ndarray | int, rows: dict[str, np.ndarray]) -> None:
        """Puts row i of each array at step `steps[i]` of slot `slots[i]`."""
        for name, values in rows.items():
            needed = int(np.max(steps)) + 1
            old = self._arrays.get(name)
            if old is None or old.shape[1] < needed:
                self._arrays[name] = np.zeros((self._slots, needed * 3 // 2, *values.shape[1:]), values.dtype)
                if old is not None:
                    self._arrays[name][:, : old.shape[1]] = old
            self._arrays[name][slots, steps] = values

    def read(self, slot: int, steps: int) -> dict[str, np.ndarray]:
        """Copies of a slot's first steps."""
        return {name: array[slot, :steps].copy() for name, array in self._arrays.items()}
