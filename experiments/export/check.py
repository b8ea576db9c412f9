"""Plays made-up episodes with an exported model and with the policy that it came from, and compares every step."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from ...agent.learner import Decision, Learner
from ...agent.offpolicy.heads.choosing import Choice
from ...data import Spaces, Timesteps, UserError
from ...data.actions import ActionCodec
from .conversion import PROBES, open_session
from .inputs import ObservationInputs
from .step import Networks

TOLERANCE = 1e-3  # of a probability, of an action scaled to [-1, 1], and of a network's output relative to its largest
TIE = 1e-5  # between two raw values of the critics
SHORT_STEPS = 40  # that several episodes are played at once
SHORT_ROWS = 4
ENDING_CHANCE = 0.1  # that one of those ends at a step


@dataclass
class Check:
    """The policy is told the model's actions as its own previous ones, so one close call cannot part their episodes.

    Equal actions alone would prove little, since a policy may make one choice throughout. So a second model, the same
    graph with more outputs, shows what its encoders give.
    """

    learner: Learner
    spaces: Spaces
    model: bytes
    probed_model: bytes

    def __post_init__(self) -> None:
        self._session = open_session(self.model)
        self._probed_session = open_session(self.probed_model)
        self._inputs = ObservationInputs(self.spaces)
        self._rng = np.random.default_rng(0)

    def run(self, longest_episode: int) -> None:
        """Raises a UserError at the first step that differs."""
        self._play(SHORT_ROWS, SHORT_STEPS, ENDING_CHANCE)
        self._play(1, longest_episode, 0.0)

    def _play(self, rows: int, steps: int, ending_chance: float) -> None:
        policy = self.learner.policy(False, rows)
        networks = Networks.of(self.learner, policy)
        codec = self.spaces.actions
        names = [each.name for each in self._session.get_inputs()]
        state = np.zeros((rows, self._session.get_inputs()[-1].shape[1]), np.float32)
        time = np.zeros(rows, np.int64)
        taken = np.zeros((rows, codec.width), np.float32)
        tied = np.zeros(rows, bool)  # whether rounding may have chosen the chunk that each row is playing
        seen: dict[str, Any] = {}  # what the policy's parts took and gave in this step

        with ExitStack() as hooks:
            hooks.enter_context(networks.tstep_encoder.register_forward_hook(lambda _, __, x: seen.update(x=x.clone())))
            hooks.enter_context(networks.actor.register_forward_hook(lambda _, x, y: seen.update(state=x[0], choice=y)))
            for _ in tqdm(range(steps), "Checking", unit="step", disable=None, leave=False, delay=2):
                observations = self._inputs.random(self._rng, rows)
                reward = self._rng.standard_normal(rows, np.float32)
                feed = dict(zip(names, [*observations, reward, state], strict=True))
                actions, state = self._session.run(None, feed)
                probes = self._probed_session.run(PROBES, feed)

                rl2 = np.column_stack([reward, taken]) * (time > 0)[:, None]
                decision = policy.act(np.arange(rows), Timesteps.of(self._flatten(observations), rl2, time), True)
                expected = [seen.pop("x").numpy(), np.asarray(seen.pop("state", probes[1]))]  # no state within a chunk
                tied = np.where(time % networks.chunk_length == 0, _is_tie(seen["choice"]), tied)
                agreements = [*map(_close, probes, expected), tied | same_actions(codec, actions, decision)]
                for stage, agrees in enumerate(agreements):
                    if not agrees.all():
                        raise UserError(
                            f"The exported {networks.name(stage)} differs from the policy's at step "
                            f"{time[agrees.argmin()]} of an episode, so nothing was written. A part that draws random "
                            "numbers, or keeps state outside its memory, cannot be exported (see docs/export.md)."
                        )

                taken = codec.encode(actions)
                ended = self._rng.random(rows) < ending_chance
                time = np.where(ended, 0, time + 1)
                state[ended] = 0

    def _flatten(self, observations: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Takes the way of a real environment's observations, which shares no code with the graph's."""
        rows = [self.spaces.flatten(self._inputs.observation(observations, row)) for row in range(len(observations[0]))]
        return {key: np.stack([row[key] for row in rows]) for key in rows[0]}


def _is_tie(choice: Any) -> np.ndarray | bool:
    """(B,): whether the critics chose between two candidates that differ only by rounding."""
    if not isinstance(choice, Choice) or choice.values is None:
        return False
    gaps = np.diff(np.sort(choice.values.numpy()))
    deciding = gaps[:, -1:] if choice.probabilities is None else gaps  # a choice's chances follow from every rank
    return ((deciding > 0) & (deciding < TIE)).sum(1) > 0


def _close(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(B,): whether each row of two matrices is the same, but for rounding."""
    return np.abs(found - expected).max(1) <= TOLERANCE * np.abs(expected).max(1) + 1e-6


def same_actions(codec: ActionCodec, actions: np.ndarray, decision: Decision) -> np.ndarray:
    """(B,): whether each of the environment's `actions` is the decision's, or one that rounding could have given."""
    if codec.kind == "continuous":
        lowest = codec.decode(decision.actions - TOLERANCE)
        highest = codec.decode(decision.actions + TOLERANCE)
        outside = ~((lowest <= actions) & (actions <= highest))  # which a NaN is too
        return outside.reshape(len(actions), -1).sum(1) == 0
    difference = codec.encode(actions) - codec.encode(codec.decode(decision.actions))
    if decision.probabilities is None:
        return np.count_nonzero(difference, axis=1) == 0
    # How much likelier one side's choices are than the other's. A bit's two values are equally likely at 0.5.
    margins = decision.probabilities if codec.sizes else decision.probabilities - 0.5
    return np.abs((difference * margins).sum(1)) <= TOLERANCE
