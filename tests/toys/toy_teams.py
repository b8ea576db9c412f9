"""Small environments with several agents. Workers import this file, so it must not import torch."""

import gin
import numpy as np
from gymnasium.spaces import Box, Discrete


@gin.configurable
class Relay:
    """Agent i lives for `lives[i]` actions, and gets 1 for each that repeats its cue. With `turns` only one agent at
    a time is shown, and with `haunted` the dead stay in the dictionaries. Odd seeds end by time.
    With `spiteful`, the sum of all actions is added to each reward."""

    def __init__(
        self, lives=(2, 5, 3), turns=False, haunted=False, spiteful=False, choices=(2, 2, 2), render_mode=None
    ):
        self.possible_agents = [f"runner_{number}" for number in range(len(lives))]
        self.lives, self.choices = (dict(zip(self.possible_agents, each, strict=False)) for each in (lives, choices))
        self.turns, self.haunted, self.spiteful = turns, haunted, spiteful

    def observation_space(self, agent):
        return Box(-9, 99, (3,))

    def action_space(self, agent):
        return Discrete(self.choices[agent])

    def observe(self, agent):
        self.cues[agent] = int(self.rng.integers(2))
        return np.float32([2 * self.cues[agent] - 1, self.possible_agents.index(agent), self.taken[agent]])

    def next_to_act(self):
        living = [agent for agent in self.possible_agents if self.taken[agent] < self.lives[agent]]
        self.asked = sorted(living, key=self.taken.get)[:1] if self.turns else living
        return self.asked

    def reset(self, seed=None, options=None):
        self.seed, self.rng, self.cues = seed, np.random.default_rng(seed), {}
        self.taken = dict.fromkeys(self.possible_agents, 0)
        return {agent: self.observe(agent) for agent in self.next_to_act()}, {}

    def step(self, actions):
        assert sorted(actions) == self.asked
        extra = self.spiteful * sum(actions.values())
        rewards = {agent: float(action == self.cues[agent]) + extra for agent, action in actions.items()}
        for agent in actions:
            self.taken[agent] += 1
        ended = [a for a in (self.possible_agents if self.haunted else actions) if self.taken[a] == self.lives[a]]
        observations = {agent: self.observe(agent) for agent in (*ended, *self.next_to_act())}
        ends = dict.fromkeys(ended, True)
        infos = {agent: {"taken": self.taken[agent]} for agent in observations}
        return observations, rewards, *(({}, ends) if self.seed % 2 else (ends, {})), infos

    def render(self):
        return np.full((16, 16, 3), 20 * sum(self.taken.values()), np.uint8)

    def close(self):
        pass


@gin.configurable
class Copier:
    def __init__(self, env, agent):
        pass

    def __call__(self, observation):
        return int(observation[0] > 0)
