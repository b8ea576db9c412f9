"""Turns trajectories into training examples, called rows: from the agent's own episodes, or from demonstrations."""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data import Trajectory, UserError, Window
from .chat import Chat, Situation
from .gigpo import GiGPO, Turns
from .prompts import seen


class Row(NamedTuple):
    """One turn as tokens. A demonstration has no `log_probs` and no `advantage`."""

    prompt: list[int]
    response: list[int]
    log_probs: np.ndarray = np.zeros(0, np.float32)  # of each token of the response, when it was sampled
    advantage: float = 0.0


def situations(window: Window, history_length: int) -> list[Situation]:
    """Rebuilds what the policy's prompt was written from, at each step of the window."""
    trajectory, start, stop = window
    first = max(start - history_length, 0)  # the earliest step that a history shows
    columns = {key: texts[first:stop].tolist() for key, texts in trajectory.observations.items()}
    observations = [dict(zip(columns, texts, strict=True)) for texts in zip(*columns.values(), strict=True)]
    turns = list(zip(observations, trajectory.actions[first:stop].tolist(), strict=True))
    result: list[Situation] = []
    for step in range(start, stop):
        index = step - first
        history = turns[max(index - history_length, 0) : index]
        result.append((observations[index], history, trajectory.first_step + step))
    return result


def played_rows(episodes: Sequence[Trajectory], chat: Chat, algorithm: GiGPO) -> list[Row]:
    """Returns a row, with its advantage, for every turn that the agent played. Episodes are compared within groups."""
    if any(t.first_step or not (t.terminated or t.truncated) for t in episodes):
        raise UserError(
            "GiGPO compares whole episodes, but got a piece of one. Set Experiment.train_scenarios_per_epoch, and "
            "leave Experiment.traj_save_len at None."
        )
    all_situations: list[Situation] = []
    all_turns = []
    responses = []
    for episode in episodes:
        own_situations = situations(Window(episode, 0, len(episode)), chat.prompt.history_length)
        all_situations += own_situations
        extras = episode.extras
        turns = Turns(
            goal=(episode.scenario if episode.group is None else None, episode.group, episode.agent, episode.task),
            anchors=[seen(observation) for observation, _, _ in own_situations],
            rewards=episode.rewards - episode.penalties(),
            invalid=~extras["valid"],
        )
        all_turns.append(turns)
        for tokens, log_probs, length in zip(extras["tokens"], extras["log_probs"], extras["length"], strict=True):
            responses.append((tokens[:length].tolist(), log_probs[:length]))

    advantages = algorithm.advantages(all_turns).tolist()
    prompts = chat.prompts(all_situations)
    return [
        Row(prompt, response, log_probs, advantage)
        for prompt, (response, log_probs), advantage in zip(prompts, responses, advantages, strict=True)
    ]


def shown_rows(windows: Sequence[Window], chat: Chat) -> list[Row]:
    """Returns a row to clone for every step of the demonstrations whose action is known."""
    known_situations = []
    actions = []
    for window in windows:
        trajectory = window.trajectory
        for step, situation in enumerate(situations(window, chat.prompt.history_length), window.start):
            if trajectory.action_known is None or trajectory.action_known[step]:
                known_situations.append(situation)
                actions.append(trajectory.actions[step])
    if not actions:
        return []
    return list(map(Row, chat.prompts(known_situations), chat.responses(actions)))


def micro_batches(rows: Sequence[Row], size: int) -> Iterator[list[Row]]:
    """Divides the rows into batches of `size` different ones. Rows with equal tokens stay together and count once.

    Rows are sorted by their prompts, so that a batch needs little padding and shares as many tokens as it can.
    """
    ordered = sorted(rows, key=_tokens_in_order)
    groups = [list(equal) for _, equal in itertools.groupby(ordered, _tokens_in_order)]
    for start in range(0, len(groups), size):
        yield [row for equal in groups[start : start + size] for row in equal]


def _tokens_in_order(row: Row) -> tuple[int, list[int], list[int]]:
    return len(row.prompt), row.prompt, row.response


def proportional_rows(rows: Sequence[Row]) -> list[list[Row]]:
    """Groups the rows whose clipped losses are multiples of each other, with the shortest rows first.

    The loss is proportional to the advantage as long as that keeps its sign, which decides where the ratio is clipped.
    """
    groups: dict[Hashable, list[Row]] = {}
    for row in sorted(rows, key=lambda row: len(row.prompt) + len(row.response)):
        key = (tuple(row.prompt), tuple(row.response), row.log_probs.tobytes(), row.advantage > 0)
        groups.setdefault(key, []).append(row)
    return list(groups.values())
