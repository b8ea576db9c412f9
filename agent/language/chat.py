"""Converts prompts and replies between text and tokens, using a model's chat template."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...data import UserError
from .prompts import CLOSE, Observation, Prompt, Turn

MARK = "ginrlmessage"  # stands in for the user's message while the template is rendered

Situation = tuple[Observation, Sequence[Turn], int]  # the arguments of `Prompt.message`


class Chat:
    """Tokenises each turn as a conversation of one user message.

    The chat template is rendered once, and cut into the tokens before and after the message. Messages are tokenised
    separately with special tokens turned off, so a page or a reply that spells one out cannot act as that token.
    """

    def __init__(
        self, tokenizer: Any, prompt: Prompt, max_prompt_tokens: int, max_response_tokens: int, stops: Iterable[int]
    ) -> None:
        if not tokenizer.chat_template or tokenizer.eos_token_id is None:
            raise UserError(
                f"The tokenizer of {tokenizer.name_or_path} lacks a chat template or an end token. Use an "
                "instruction-tuned model, or save one with a `chat_template` to a folder."
            )
        self.tokenizer = tokenizer
        self.prompt = prompt
        self.max_prompt_tokens = max_prompt_tokens
        self.max_response_tokens = max_response_tokens
        self.stops = sorted({tokenizer.eos_token_id, *stops})  # the tokens that end a reply
        self._warned = False
        self._may_close: dict[int, bool] = {}  # by token: whether it holds the closing tag's last character

        rendered = tokenizer.apply_chat_template(
            [{"role": "user", "content": MARK}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=prompt.think,
        )
        if rendered.count(MARK) != 1:
            raise UserError(f"The chat template of {tokenizer.name_or_path} must show a user's message once, as it is.")
        head, tail = rendered.split(MARK)

        # A tokenizer first splits its text at special tokens. To get the tokens that it would give the whole prompt,
        # the template's text between the message and the nearest special tokens is tokenised with the message.
        specials = [re.escape(token.content) for token in tokenizer.added_tokens_decoder.values() if token.special]
        any_special = re.compile("|".join(specials) or "(?!)")  # "(?!)" matches nothing
        self._text_before = any_special.split(head)[-1]
        self._text_after = any_special.split(tail)[0]
        self._head_tokens = self._encode_template(head.removesuffix(self._text_before))
        self._tail_tokens = self._encode_template(tail.removeprefix(self._text_after))

        template_length = len(self._head_tokens) + len(self._tail_tokens)
        self._max_message_tokens = max_prompt_tokens - template_length
        if self._max_message_tokens < 2:
            raise UserError(
                f"LanguageAgent.max_prompt_tokens = {max_prompt_tokens} leaves no room for a message beside the "
                f"{template_length} tokens of the chat template. Raise it."
            )

    def _encode_template(self, text: str) -> list[int]:
        """Tokenises a part of the template, whose special tokens count as such."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=False)

    def _encode_plain(self, texts: list[str]) -> list[list[int]]:
        """Tokenises texts in which the spelling of a special token is ordinary text."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self.tokenizer(texts, split_special_tokens=True, **options)["input_ids"]

    def _encode_messages(self, situations: Sequence[Situation]) -> list[list[int]]:
        messages = [self.prompt.message(*situation).strip() for situation in situations]
        return self._encode_plain([self._text_before + message + self._text_after for message in messages])

    def prompts(self, situations: Sequence[Situation]) -> list[list[int]]:
        """Returns each situation's prompt as tokens.

        A prompt that is too long loses its history, and then its middle. That keeps the task, which comes first, and
        the reply's format, which comes last.
        """
        limit = self._max_message_tokens
        prompts = []
        for (observation, _, steps), tokens in zip(situations, self._encode_messages(situations), strict=True):
            if len(tokens) > limit:
                [tokens] = self._encode_messages([(observation, (), steps)])
            if len(tokens) > limit:
                self._warn_once(len(tokens))
                from_end = limit // 2
                tokens = tokens[: limit - from_end] + tokens[-from_end:]
            prompts.append(self._head_tokens + tokens + self._tail_tokens)
        return prompts

    def _warn_once(self, length: int) -> None:
        if not self._warned:
            logging.getLogger("ginrl").warning(
                "A message of %d tokens does not fit LanguageAgent.max_prompt_tokens = %d even without its history, "
                "so its middle is left out. learn/full_prompts is the share of prompts at the limit.",
                length,
                self.max_prompt_tokens,
            )
        self._warned = True

    def responses(self, actions: Sequence[str]) -> list[list[int]]:
        """Returns, as targets for cloning, the tokens of replies that take these actions, each with its end token."""
        replies = self._encode_plain([self.prompt.reply(action) for action in actions])
        longest = max(replies, key=len)
        if len(longest) >= self.max_response_tokens:
            raise UserError(
                f"The stored action {actions[replies.index(longest)][:80]!r} takes {len(longest) + 1} tokens as a "
                f"reply. Raise LanguageAgent.max_response_tokens from {self.max_response_tokens}."
            )
        return [[*reply, self.tokenizer.eos_token_id] for reply in replies]

    def closes_action(self, response: np.ndarray) -> bool:
        """Whether a response's last token completes the closing tag, which may be split into tokens in any way."""
        last = int(response[-1])
        if last not in self._may_close:
            self._may_close[last] = CLOSE[-1] in self.text([last])
        if not self._may_close[last]:
            return False
        ending = self.text(response[-len(CLOSE) :].tolist())  # at worst, each character is a token
        return CLOSE in (ending.lower() if self.prompt.lowercase else ending)

    def text(self, response: list[int]) -> str:
        """Decodes a response, without its stop token."""
        if response and response[-1] in self.stops:
            response = response[:-1]
        return self.tokenizer.decode(response, clean_up_tokenization_spaces=False)
