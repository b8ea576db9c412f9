"""Writes the message that a language model gets at each turn, and parses the action out of its reply."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template

import gin

from ...data import UserError
from ...data.ranges import Count, PositiveInt
from ...data.spaces import BARE

Observation = Mapping[str, str]
Turn = tuple[Observation, str]  # what was seen, and the action taken

# The keys of an observation that have their own sections in the message.
TASK = "task"
ACTIONS = "actions"
# The tags around the action in a reply.
OPEN = "<action>"
CLOSE = "</action>"
CHINESE = re.compile("[\u4e00-\u9fff]")  # a reply with these characters counts as malformed, as in verl-agent
UNTAGGED = 20  # a reply without tags has this many of its last characters taken as the action


@gin.configurable
@dataclass(frozen=True)
class Prompt:
    """The wording of each turn's message. `template`, `turn`, `task` and `actions` name what is filled in as $name.
    What is filled in is never read as a template again."""

    role: str = "You act in a text environment, one step at a time."
    # The whole message. Its $history, $task and $actions are written by the next three templates.
    template: str = "$role\n${task}Steps taken: $steps\n${history}You now see: $observation\n$actions$format"
    turn: str = "Before step $number you saw: $observation\nYou chose: $action\n"  # once for each earlier turn
    task: str = "Your task: $task\n"  # left out if the observation has no key 'task'
    actions: str = "You can choose among:\n$actions\n"  # left out if the observation has no key 'actions'
    history_length: Count = 2  # how many earlier turns are shown
    max_characters: PositiveInt = 13_000  # a longer message loses its history
    think: bool = False  # ask for reasoning in <think> tags, and count a reply without them as malformed
    lowercase: bool = True  # convert a reply to lower case before it is parsed
    max_observation_characters: PositiveInt | None = None  # a longer observation, present or past, loses its end

    def __post_init__(self) -> None:
        placeholders = {
            "template": {"role", TASK, "steps", "history", "observation", ACTIONS, "format"},
            "turn": {"number", "observation", "action"},
            "task": {TASK},
            "actions": {ACTIONS},
        }
        for name, known in placeholders.items():
            template = Template(getattr(self, name))
            if not template.is_valid() or not set(template.get_identifiers()) <= known:
                raise UserError(
                    f"Prompt.{name} = {template.template!r} may name only ${', $'.join(sorted(known))}. "
                    "Write $$ for a dollar sign."
                )

    def message(self, observation: Observation, history: Sequence[Turn], steps: int) -> str:
        """Writes one turn's message. `history` ends with the previous turn, and `steps` turns have been taken."""
        recent = history[max(len(history) - self.history_length, 0) :]
        turns = "".join(
            Template(self.turn).substitute(number=number, observation=self._shown(earlier), action=action)
            for number, (earlier, action) in enumerate(recent, steps - len(recent) + 1)
        )
        thinking = "Reason between <think> and </think> first. " if self.think else ""
        sections = {
            name: Template(template).substitute(observation) if name in observation else ""
            for name, template in ((TASK, self.task), (ACTIONS, self.actions))
        }
        message = Template(self.template).substitute(
            sections,
            role=self.role,
            steps=steps,
            history=turns,
            observation=self._shown(observation),
            format=f"{thinking}Answer with exactly one action, between {OPEN} and {CLOSE}.",
        )
        if recent and len(message) > self.max_characters:
            return self.message(observation, (), steps)
        return message

    def _shown(self, observation: Observation) -> str:
        return seen(observation)[: self.max_observation_characters]

    def parse(self, reply: str) -> tuple[str, bool]:
        """Returns the action in a reply, and whether the reply was well formed."""
        text = reply.lower() if self.lowercase else reply
        start = text.find(OPEN)
        stop = text.find(CLOSE)
        if not 0 <= start < stop:
            return text[-UNTAGGED:], False
        action = text[start + len(OPEN) : stop].strip()
        thinks_if_asked = not self.think or ("<think>" in text and "</think>" in text)
        return action, thinks_if_asked and not CHINESE.search(text)

    def reply(self, action: str) -> str:
        """Writes a well-formed reply that takes this action, as a target for cloning."""
        thinking = "<think></think>" if self.think else ""
        return f"{thinking}{OPEN}{action}{CLOSE}"


def seen(observation: Observation) -> str:
    """Writes an observation as text, without the task and the admissible actions. It is also GiGPO's anchor state."""
    parts = ((key, text) for key, text in observation.items() if key not in (TASK, ACTIONS))
    return "\n".join(text if key == BARE else f"{key}: {text}" for key, text in parts)
