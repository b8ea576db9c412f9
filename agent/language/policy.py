"""Acting in text: a message for each slot, a reply, and the action in it."""

from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from ...data import Timesteps
from ...data.text import as_text
from ..learner import Decision
from .chat import Chat
from .generation import Replies
from .prompts import Turn

Sampler = Callable[[list[list[int]], bool], Replies]  # prompts, and whether to be greedy


class LanguagePolicy:
    """Each step's extras are the reply's `tokens`, their `log_probs`, its `length`, and whether it was `valid`."""

    def __init__(self, chat: Chat, sample: Sampler) -> None:
        self.chat, self.sample = chat, sample
        self._histories = defaultdict[int, deque[Turn]](lambda: deque(maxlen=chat.prompt.history_length))

    def act(self, slots: np.ndarray, steps: Timesteps[np.ndarray], greedy: bool) -> Decision:
        chat, situations = self.chat, []
        for row, (slot, time) in enumerate(zip(slots.tolist(), steps.time.tolist(), strict=True)):
            if time == 0:
                self._histories[slot].clear()
            observation = {key: texts[row] for key, texts in steps.observations.items()}
            situations.append((observation, list(self._histories[slot]), time))
        tokens, log_probs, lengths = self.sample(chat.prompts(situations), greedy)
        parsed = [chat.prompt.parse(chat.text(row[:n].tolist())) for row, n in zip(tokens, lengths, strict=True)]
        actions, valid = zip(*parsed, strict=True)
        for slot, (observation, *_), action in zip(slots.tolist(), situations, actions, strict=True):
            self._histories[slot].append((observation, action))
        extras = {"tokens": tokens, "log_probs": log_probs, "length": lengths, "valid": np.array(valid)}
        return Decision(as_text(actions), extras=extras)
