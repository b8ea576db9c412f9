"""A tiny language agent with its optimiser and an environment, for tests that take single steps."""

from dataclasses import replace
from functools import partial

import torch
from toy_language import NARROW, WORDS, Farm

from ginrl.agent.language import ChannelNoise, LanguageAgent, LoRA, RandomModel
from ginrl.agent.language.rows import played_rows
from ginrl.envs import GymTask, Scenario
from ginrl.envs.scenarios import FixedScenarios
from ginrl.experiments import Experiment
from ginrl.experiments.runtime.distributed import DistributedRuntime

LOUD = partial(ChannelNoise, sigma=0.5, warmup_steps=0, alpha=1.0)
MODEL = partial(RandomModel, WORDS, config=NARROW | {"initializer_range": 0.2, "attention_dropout": 0.5})


class Trial:
    """A tiny agent whose adapter is not zero, and a step's worth of its episodes with rewards that differ."""

    def __init__(self, precision="no", randomise=True, **settings):
        torch.manual_seed(0)
        defaults = {"model_type": MODEL, "lora_type": partial(LoRA, 4, 4), "noise_type": LOUD}
        agent_type = partial(LanguageAgent, max_prompt_tokens=99, max_response_tokens=6, **defaults | settings)
        self.experiment = Experiment(
            task=GymTask(Farm),
            agent_type=agent_type,
            train_scenarios_per_epoch=3,
            group_size=4,
            env_mode="sync",
            batch_size=12,
            learning_rate=1e-2,
            lr_warmup_steps=0,
        )
        self.spaces, engine = self.experiment.find_spaces(), DistributedRuntime(precision)
        self.agent = self.experiment.make_learner(self.spaces, engine)
        self.optim = self.experiment.make_optim(self.agent, engine)
        for name, weight in self.agent.state_dict().items():
            if "lora_B" in name and randomise:
                weight.normal_(0, 0.1)

    def play(self, explore=True):
        with self.experiment.collector("train", self.spaces, (), piece_length=lambda: 99) as collector:
            scenarios = FixedScenarios(map(Scenario, [0, 1, 2] * 4))
            episodes = collector.run(self.agent.policy(explore), scenarios).trajectories
        return [replace(t, rewards=t.rewards + (n % 2) * (t.scenario > 0)) for n, t in enumerate(episodes)]

    def rows(self):
        return played_rows(self.play(), self.agent.chat, self.agent.algorithm)

    def step(self):
        return list(self.agent.learn(self.play(), self.optim))

    def weights(self):
        return {name: value.clone() for name, value in self.agent.state_dict().items()}
