"""Between text and tokens, through a model's chat template."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ...data import UserError
from .prompts import Observation, Prompt, Turn

MARK = "ginrlmessage"

Situation = tuple[Observation, Sequence[Turn], int]  # the arguments of `Prompt.message`


class Chat:
    """The template is rendered once, around a mark. Messages are tokenised apart from its special tokens, so a page
    or a reply that spells one out stays text."""

    def __init__(
        self, tokenizer: Any, prompt: Prompt, max_prompt_tokens: int, max_response_tokens: int, stops: Iterable[int]
    ) -> None:
        self.tokenizer, self.prompt = tokenizer, prompt
        self.max_prompt_tokens, self.max_response_tokens = max_prompt_tokens, max_response_tokens
        if not tokenizer.chat_template or tokenizer.eos_token_id is None:
            raise UserError(
                f"The tokenizer of {tokenizer.name_or_path} lacks a chat template or an end token. Use an "
                "instruction-tuned model, or save one with a `chat_template` to a folder."
            )
        self.stops = sorted({tokenizer.eos_token_id, *stops})
        rendered = tokenizer.apply_chat_template(
            [{"role": "user", "content": MARK}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=prompt.think,
        )
        if rendered.count(MARK) != 1:
            raise UserError(f"The chat template of {tokenizer.name_or_path} must show a user's message once, as it is.")
        head, tail = rendered.split(MARK)
        added = [re.escape(token.content) for token in tokenizer.added_tokens_decoder.values() if token.special]
        special = re.compile("|".join(added) or "(?!)")
        # A tokenizer splits at special tokens first. So the text up to the nearest ones goes with the message.
        self._before, self._after = special.split(head)[-1], special.split(tail)[0]
        self._head, self._tail = (
            tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False)
            for text in (head.removesuffix(self._before), tail.removeprefix(self._after))
        )
        self._room = max_prompt_tokens - len(self._head) - len(self._tail)
        if self._room < 2:
            raise UserError(
                f"LanguageAgent.max_prompt_tokens = {max_prompt_tokens} leaves no room for a message beside the "
                f"{max_prompt_tokens - self._room} tokens of the chat template. Raise it."
            )
        self._warned = False

    def _plain(self, texts: list[str]) -> list[list[int]]:
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, split_special_tokens=True, **options)["input_ids"]

    def _messages(self, situations: Sequence[Situation]) -> list[list[int]]:
        return self._plain([self._before + self.prompt.message(*each).strip() + self._after for each in situations])

    def prompts(self, situations: Sequence[Situation]) -> list[list[int]]:
        """One that is too long loses its history, and then its middle: the task and the reply's format are kept."""
        prompts = []
        for (observation, _, steps), tokens in zip(situations, self._messages(situations), strict=True):
            if len(tokens) > self._room:
                [tokens] = self._messages([(observation, (), steps)])
            if len(tokens) > self._room:
                self._warn(len(tokens))
                half = self._room // 2
                tokens = tokens[: self._room - half] + tokens[-half:]
            prompts.append(self._head + tokens + self._tail)
        return prompts

    def _warn(self, length: int) -> None:
        if not self._warned:
            logging.getLogger("ginrl").warning(
                "A message of %d tokens does not fit LanguageAgent.max_prompt_tokens = %d even without its history, "
                "so its middle is left out. learn/full_prompts is the share of prompts at the limit.",
                *(length, self.max_prompt_tokens),
            )
        self._warned = True

    def responses(self, actions: Sequence[str]) -> list[list[int]]:
        """The replies that take these actions, each with its end token."""
        replies = self._plain([self.prompt.reply(action) for action in actions])
        longest = max(replies, key=len)
        if len(longest) >= self.max_response_tokens:
            raise UserError(
                f"The stored action {actions[replies.index(longest)][:80]!r} takes {len(longest) + 1} tokens as a "
                f"reply. Raise LanguageAgent.max_response_tokens from {self.max_response_tokens}."
            )
        return [[*reply, self.tokenizer.eos_token_id] for reply in replies]

    def text(self, response: list[int]) -> str:
        ended = bool(response) and response[-1] in self.stops
        return self.tokenizer.decode(response[: len(response) - ended], clean_up_tokenization_spaces=False)
