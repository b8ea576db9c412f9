"""A text environment that is no shop, and tiny language models for it."""

import gin
import gymnasium as gym

ANIMALS = {"cat": "meow", "dog": "woof", "cow": "moo"}
WORDS = [*ANIMALS, *ANIMALS.values()]
NARROW = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@gin.configurable
class Farm(gym.Env):
    """Names two animals in turn, and pays for each one's sound."""

    observation_space, action_space = gym.spaces.Text(3), gym.spaces.Text(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.animals = self.np_random.choice(list(ANIMALS), 3).tolist()
        return self.animals[0], {}

    def step(self, action):
        reward = float(action == ANIMALS[self.animals.pop(0)])
        return self.animals[0], reward, len(self.animals) == 1, False, {}


@gin.configurable
class Guess:
    """Any animal's sound."""

    def __init__(self, env):
        self.env = env

    def __call__(self, observation):
        return str(self.env.np_random.choice(list(ANIMALS.values())))
