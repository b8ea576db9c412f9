"""Environments with several agents: PettingZoo's parallel API, without importing PettingZoo."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeGuard

import gymnasium as gym

from ..data import ObservationKeys, Spaces, UserError
from ..data.readers.casting import as_flag, as_reward

Outcome = tuple[Any, Any, Any, Any, dict[str, Any]]  # observation, reward, terminated, truncated, info
TURN_BASED = (
    "If its agents take turns, bind PettingZooTask.env_id to a function of yours that returns "
    "pettingzoo.utils.conversions.turn_based_aec_to_parallel(env). If they really act at once, name its "
    "`parallel_env`, or use aec_to_parallel there."
)


class TeamEnv(Protocol):
    """An environment with several agents, which all have the same spaces.

    An agent that is left out of a step's observations is waiting. It is not asked for an action, and its rewards add up
    until it next gets an observation. The episode is over when every agent that has appeared has ended.
    """

    @property
    def possible_agents(self) -> Sequence[Any]: ...

    def observation_space(self, agent: Any) -> gym.Space: ...

    def action_space(self, agent: Any) -> gym.Space: ...

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any: ...

    def step(self, actions: dict[Any, Any]) -> Any: ...

    def close(self) -> None: ...


def is_team(env: object) -> TypeGuard[TeamEnv]:
    """From Python 3.12 on, `isinstance` with a protocol misses what a wrapper passes on through `__getattr__`."""
    return all(hasattr(env, name) for name in vars(TeamEnv) if not name.startswith("_"))


def refuse_turn_based(env: TeamEnv, name: str) -> None:
    """Raises a UserError for an environment with PettingZoo's AEC API."""
    if hasattr(env, "agent_iter"):
        raise UserError(f"{name} is turn-based (PettingZoo's AEC API). {TURN_BASED}")


def shared_spaces(env: TeamEnv, name: str) -> Spaces:
    """The spaces of the agents, after checking that they are the same for all."""
    refuse_turn_based(env, name)
    if not env.possible_agents:
        raise UserError(f"{name} has no agents: its `possible_agents` is empty.")
    first, *others = env.possible_agents
    for kind, space_of in (("observation", env.observation_space), ("action", env.action_space)):
        for agent in others:
            if space_of(agent) != space_of(first):
                raise UserError(
                    f"The agents of {name} share one policy, but their {kind} spaces differ: {first} has "
                    f"{space_of(first)} and {agent} has {space_of(agent)}. Pad them alike, with "
                    "PettingZooTask.wrappers = [@PadAgents]."
                )
    return ObservationKeys().spaces(name, env.observation_space(first), env.action_space(first))


class Team:
    """Converts between a TeamEnv's dictionaries by agent and seats. A seat is an index into `possible_agents`."""

    def __init__(self, env: TeamEnv) -> None:
        self.env = env
        self.agents = list(env.possible_agents)
        self.have_acted: set[int] = set()  # the seats that have acted in this episode
        self._pending_rewards: dict[Any, Any] = defaultdict(float)  # earned since each agent's last outcome

    def reset_outcomes(self, observations: dict[Any, Any], infos: dict[Any, Any]) -> Iterator[tuple[int, Outcome]]:
        """Begins an episode. Takes what the environment's `reset` returned, and gives (seat, outcome) pairs."""
        self._pending_rewards.clear()
        self.have_acted.clear()
        return self.step_outcomes(observations, {}, {}, {}, infos)

    def step(self, actions: dict[int, Any]) -> Any:
        """Steps the environment with actions by seat, and returns its result unchanged."""
        self.have_acted.update(actions)
        return self.env.step({self.agents[seat]: action for seat, action in actions.items()})

    def step_outcomes(self, *dictionaries: dict[Any, Any]) -> Iterator[tuple[int, Outcome]]:
        """Takes what the environment's `step` returned, and gives (seat, outcome) for each agent that is not waiting.

        An agent may end without a last observation, which is then None.
        """
        if not all(isinstance(each, dict) for each in dictionaries):
            raise UserError("With several agents, `reset` and `step` must return dictionaries keyed by agent.")
        observations, rewards, terminations, truncations, infos = dictionaries
        if unknown := observations.keys() - self.agents - {"common"}:  # PettingZoo allows that one key
            raise UserError(f"The agents {sorted(map(str, unknown))} are not among `possible_agents`.")
        for seat, agent in enumerate(self.agents):
            self._pending_rewards[agent] += as_reward(rewards.get(agent, 0.0))
            terminated = as_flag("terminated", terminations.get(agent))
            truncated = as_flag("truncated", truncations.get(agent))
            if agent in observations or terminated or truncated:
                reward = self._pending_rewards.pop(agent)
                yield seat, (observations.get(agent), reward, terminated, truncated, infos.get(agent, {}))
