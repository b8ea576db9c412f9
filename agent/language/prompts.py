"""From an episode so far to the message of one turn, and from the model's reply to an action."""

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

TASK, ACTIONS = "task", "actions"
OPEN, CLOSE = "<action>", "</action>"
CHINESE = re.compile("[\u4e00-\u9fff]")
UNTAGGED = 20  # the characters at the end of a reply without tags that are taken as its action


@gin.configurable
@dataclass(frozen=True)
class Prompt:
    """`template` and `turn` name their parts as $name. What is filled in is never read as a template again."""

    role: str = "You act in a text environment, one step at a time."
    template: str = "$role\n${task}Steps taken: $steps\n${history}You now see: $observation\n$actions$format"
    turn: str = "Before step $number you saw: $observation\nYou chose: $action\n"
    task: str = "Your task: $task\n"
    actions: str = "You can choose among:\n$actions\n"
    history_length: Count = 2
    max_characters: PositiveInt = 13_000
    think: bool = False
    lowercase: bool = True

    def __post_init__(self) -> None:
        parts = {
            "template": {"role", TASK, "steps", "history", "observation", ACTIONS, "format"},
            "turn": {"number", "observation", "action"},
            "task": {TASK},
            "actions": {ACTIONS},
        }
        for name, known in parts.items():
            template = Template(getattr(self, name))
            if not template.is_valid() or not set(template.get_identifiers()) <= known:
                raise UserError(
                    f"Prompt.{name} = {template.template!r} may name only ${', $'.join(sorted(known))}. "
                    "Write $$ for a dollar sign."
                )

    def message(self, observation: Observation, history: Sequence[Turn], steps: int) -> str:
        """`history` ends with the turn before this one, and `steps` turns have been taken in all."""
        recent = history[max(len(history) - self.history_length, 0) :]
        turns = "".join(
            Template(self.turn).substitute(number=number, observation=seen(earlier), action=action)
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
            observation=seen(observation),
            format=f"{thinking}Answer with exactly one action, between {OPEN} and {CLOSE}.",
        )
        return self.message(observation, (), steps) if recent and len(message) > self.max_characters else message

    def parse(self, reply: str) -> tuple[str, bool]:
        """The action, and whether the reply was well formed."""
        text = reply.lower() if self.lowercase else reply
        start, stop = text.find(OPEN), text.find(CLOSE)
        if not 0 <= start < stop:
            return text[-UNTAGGED:], False
        thought = not self.think or ("<think>" in text and "</think>" in text)
        return text[start + len(OPEN) : stop].strip(), thought and not CHINESE.search(text)

    def reply(self, action: str) -> str:
        """A well-formed reply that takes this action, to be cloned."""
        return f"{'<think></think>' * self.think}{OPEN}{action}{CLOSE}"


def seen(observation: Observation) -> str:
    """All but the task and the admissible actions. Turns of one goal that saw the same share an anchor."""
    parts = ((key, text) for key, text in observation.items() if key not in (TASK, ACTIONS))
    return "\n".join(text if key == BARE else f"{key}: {text}" for key, text in parts)
