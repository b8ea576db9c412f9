"""What a collector does about an environment that crashes, hangs or gives invalid values."""

from collections import Counter

from ...envs.runner import Failure


class BadStep(Exception):
    """An environment did something that trying again would not cure. The collector adds the seed and the step."""

    def __init__(self, env: int, cause: str) -> None:
        super().__init__(cause)
        self.env = env
        self.cause = cause


class RestartLimit:
    """Counts how often the present episode of each environment has failed.

    An episode that is lost with its worker, through another's fault, counts only while no episode ends anywhere.
    """

    def __init__(self, max_restarts: int) -> None:
        self._max_restarts = max_restarts
        self._counts = Counter[int]()
        self._losses = Counter[int]()  # failures of any cause since an episode last ended

    def count(self, failures: dict[int, Failure]) -> int:
        """Counts the failures, by environment, and returns the environment of the worst. Raises if it may not restart.

        One dead worker fails all its environments, so only the worst is reported.
        """
        self._counts.update(env for env, failure in failures.items() if not failure.bystander)
        self._losses.update(failures.keys())
        env = max(failures, key=lambda env: (failures[env].fatal, not failures[env].bystander, self._counts[env]))
        cause = failures[env].cause
        if failures[env].fatal or not self._max_restarts:
            raise BadStep(env, cause)
        if self._counts[env] > self._max_restarts:
            raise BadStep(env, f"It failed after {self._max_restarts} restarts (Experiment.env_restarts).\n{cause}")
        if max(self._losses.values()) > self._max_restarts:
            restarts = f"{self._max_restarts} restarts (Experiment.env_restarts)"
            raise BadStep(env, f"It failed, and no episode has ended in {restarts}.\n{cause}")
        return env

    def forget(self, env: int) -> None:
        """That environment's episode is over."""
        del self._counts[env]
        self._losses.clear()

    def forget_all(self) -> None:
        self._counts.clear()
        self._losses.clear()
