"""A row is one turn, as tokens: from the agent's own episodes, or from demonstrations."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data import Trajectory, UserError, Window
from .chat import Chat, Situation
from .gigpo import GiGPO, Turns
from .prompts import seen


class Row(NamedTuple):
    prompt: list[int]
    response: list[int]
    log_probs: np.ndarray = np.zeros(0, np.float32)  # the sampler's, for each token of the response
    advantage: float = 0.0


def situations(window: Window, history_length: int) -> list[Situation]:
    """What the policy had before it at each step of the window."""
    trajectory, start, stop = window
    first = max(start - history_length, 0)
    columns = {key: texts[first:stop].tolist() for key, texts in trajectory.observations.items()}
    observations = [dict(zip(columns, texts, strict=True)) for texts in zip(*columns.values(), strict=True)]
    turns = list(zip(observations, trajectory.actions[first:stop].tolist(), strict=True))
    return [
        (observations[at], turns[max(at - history_length, 0) : at], trajectory.first_step + first + at)
        for at in range(start - first, stop - first)
    ]


def played_rows(episodes: Sequence[Trajectory], chat: Chat, algorithm: GiGPO) -> list[Row]:
    """Episodes of one scenario are a group."""
    if any(t.first_step or not (t.terminated or t.truncated) for t in episodes):
        raise UserError(
            "GiGPO compares whole episodes, but got a piece of one. Set Experiment.train_scenarios_per_epoch, and "
            "leave Experiment.traj_save_len at None."
        )
    faced = [situations(Window(t, 0, len(t)), chat.prompt.history_length) for t in episodes]
    advantages = algorithm.advantages(
        [
            Turns(
                (t.scenario, t.agent),
                [seen(observation) for observation, *_ in each],
                t.rewards - t.penalties(),
                ~t.extras["valid"],
            )
            for t, each in zip(episodes, faced, strict=True)
        ]
    )
    prompts = chat.prompts([situation for each in faced for situation in each])
    replies = [
        (tokens[:length].tolist(), log_probs[:length])
        for t in episodes
        for tokens, log_probs, length in zip(t.extras["tokens"], t.extras["log_probs"], t.extras["length"], strict=True)
    ]
    return [Row(p, *reply, a) for p, reply, a in zip(prompts, replies, advantages.tolist(), strict=True)]


def shown_rows(windows: Sequence[Window], chat: Chat) -> list[Row]:
    """The steps whose action is known."""
    steps = [
        (situation, window.trajectory.actions[step])
        for window in windows
        for step, situation in enumerate(situations(window, chat.prompt.history_length), window.start)
        if window.trajectory.action_known is None or window.trajectory.action_known[step]
    ]
    if not steps:
        return []
    faced, actions = zip(*steps, strict=True)
    return list(map(Row, chat.prompts(faced), chat.responses(actions)))


def micro_batches(rows: Sequence[Row], size: int) -> Iterator[list[Row]]:
    """Rows of like length go together, so that little is filler."""
    ordered = sorted(rows, key=lambda row: len(row.prompt) + len(row.response))
    return (ordered[start : start + size] for start in range(0, len(ordered), size))
