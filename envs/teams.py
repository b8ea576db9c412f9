"""Environments with several agents: PettingZoo's parallel API, without importing PettingZoo."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym

from ..data import Spaces, UserError

Outcome = tuple[Any, Any, Any, Any, dict[str, Any]]  # observation, reward, terminated, truncated, info


@runtime_checkable
class TeamEnv(Protocol):
    """All agents have the same spaces. One that is left out of `observations` waits: it is asked for no action, and
    its rewards are kept until it is shown again. The episode is over when all that have appeared have ended."""

    @property
    def possible_agents(self) -> Sequence[Any]: ...

    def observation_space(self, agent: Any) -> gym.Space: ...

    def action_space(self, agent: Any) -> gym.Space: ...

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any: ...

    def step(self, actions: dict[Any, Any]) -> Any: ...

    def close(self) -> None: ...


def refuse_turn_based(env: TeamEnv, name: str) -> None:
    if hasattr(env, "agent_iter"):
        raise UserError(
            f"{name} is turn-based (PettingZoo's AEC API). Name its `parallel_env`, or convert it with "
            "pettingzoo.utils.aec_to_parallel if its agents really act at once."
        )


def shared_spaces(env: TeamEnv, name: str) -> Spaces:
    refuse_turn_based(env, name)
    if not env.possible_agents:
        raise UserError(f"{name} has no agents: its `possible_agents` is empty.")
    first, *others = env.possible_agents
    for kind, space_of in (("observation", env.observation_space), ("action", env.action_space)):
        for agent in others:
            if space_of(agent) != space_of(first):
                raise UserError(
                    f"The agents of {name} share one policy, but their {kind} spaces differ: {first} has "
                    f"{space_of(first)} and {agent} has {space_of(agent)}. Pad them alike in a wrapper "
                    "(PettingZooTask.wrappers)."
                )
    return Spaces(env.observation_space(first), env.action_space(first))


class Team:
    """Turns a TeamEnv's dictionaries into one outcome per seat, a seat being a place in `possible_agents`."""

    def __init__(self, env: TeamEnv) -> None:
        self.env, self.agents = env, list(env.possible_agents)
        self._owed: dict[Any, Any] = defaultdict(float)
        self.have_acted: set[int] = set()

    def first(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> Iterator[tuple[int, Outcome]]:
        self._owed.clear()
        self.have_acted.clear()
        return self.next(observations, {}, {}, {}, infos)

    def step(self, actions: dict[int, Any]) -> Any:
        self.have_acted.update(actions)
        return self.env.step({self.agents[seat]: action for seat, action in actions.items()})

    def next(self, *dictionaries: dict[Any, Any]) -> Iterator[tuple[int, Outcome]]:
        """An agent may end without a last observation, which is then None."""
        if not all(isinstance(each, dict) for each in dictionaries):
            raise UserError("With several agents, `reset` and `step` must return dictionaries keyed by agent.")
        observations, rewards, terminations, truncations, infos = dictionaries
        if strangers := observations.keys() - self.agents - {"common"}:  # PettingZoo allows that one key
            raise UserError(f"The agents {sorted(map(str, strangers))} are not among `possible_agents`.")
        for seat, agent in enumerate(self.agents):
            self._owed[agent] += rewards.get(agent, 0.0)
            ends = terminations.get(agent, False), truncations.get(agent, False)
            if agent in observations or any(ends):
                yield seat, (observations.get(agent), self._owed.pop(agent), *ends, infos.get(agent, {}))
