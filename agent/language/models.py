"""Where a language model comes from: a hub or a folder, or random numbers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import gin
import torch
from safetensors import SafetensorError

from ...data import UserError
from ...data.errors import import_extra
from .prompts import CLOSE, OPEN

END, REPLY, UNKNOWN = "<|end|>", "<|reply|>", "<|unknown|>"
WORD = r"</?\w+>|\w+\[?|\S"  # a tag; a word, perhaps with its opening bracket; any other sign


class ModelSource(ABC):
    """Holds settings, and does no work until it is asked."""

    published: ClassVar[bool]  # whether `model()` gives the same weights again, so that a checkpoint needs none

    @abstractmethod
    def tokenizer(self) -> Any: ...

    @abstractmethod
    def model(self, tokenizer: Any) -> Any:
        """A causal language model of transformers."""


@contextmanager
def without_bars() -> Iterator[Any]:
    """Yields transformers, which would draw a progress bar even into a log file."""
    transformers = import_extra("transformers", "language")
    shown = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    finally:
        if shown:
            transformers.logging.enable_progress_bar()


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    with without_bars() as transformers:
        try:
            yield transformers
        except (OSError, ValueError, LookupError, RuntimeError, SafetensorError) as error:
            raise UserError(
                f"The model '{name}' cannot be loaded: {str(error).strip()[:600]}\nName a causal language model on "
                "the Hugging Face hub, or a folder of one, with safetensors weights and no code of its own."
            ) from error


def _pretrained_tokenizer(name: str, revision: str | None = None) -> Any:
    with _loading(name) as transformers:
        return transformers.AutoTokenizer.from_pretrained(_place(name), revision=revision, trust_remote_code=False)


def _place(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else name


@gin.configurable
@dataclass(frozen=True)
class PretrainedModel(ModelSource):
    """`name` is an id on the Hugging Face hub, or a folder. `dtype` is that of the frozen weights."""

    name: str | None = None
    revision: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    published = True

    def _name(self) -> str:
        if not self.name:
            raise UserError("LanguageAgent has no model. Bind PretrainedModel.name to a hub id or a folder.")
        return self.name

    def tokenizer(self) -> Any:
        return _pretrained_tokenizer(self._name(), self.revision)

    def model(self, tokenizer: Any) -> Any:
        with _loading(self._name()) as transformers:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                _place(self._name()),
                revision=self.revision,
                dtype=getattr(torch, self.dtype),
                use_safetensors=True,
                trust_remote_code=False,
                output_loading_info=True,
            )
        if missing := sorted(report["missing_keys"]):  # transformers would go on with random ones
            raise UserError(
                f"The model '{self.name}' lacks {len(missing)} weights, such as {missing[0]}. Save it again."
            )
        return model


@gin.configurable
@dataclass(frozen=True)
class RandomModel(ModelSource):
    """An untrained model. `config` holds the settings of that `architecture` in transformers.

    `vocabulary` names a model whose tokenizer is borrowed, or lists words that get one token each.
    """

    vocabulary: str | Sequence[str] = ()
    architecture: str = "qwen2"
    config: dict[str, Any] | None = None
    published = False

    def tokenizer(self) -> Any:
        words = self.vocabulary
        return _pretrained_tokenizer(words) if isinstance(words, str) else word_tokenizer(words)

    def model(self, tokenizer: Any) -> Any:
        transformers = import_extra("transformers", "language")
        tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
        if self.architecture not in transformers.CONFIG_MAPPING or not self.config:
            raise UserError(
                f"RandomModel needs an `architecture` that transformers knows (it has '{self.architecture}'), and "
                "its sizes in `config`, such as {'hidden_size': 64, 'num_hidden_layers': 2, ...}."
            )
        with _loading(self.architecture):
            config = transformers.AutoConfig.for_model(self.architecture, **tokens | self.config)
            return transformers.AutoModelForCausalLM.from_config(config)


def word_tokenizer(words: Sequence[str]) -> Any:
    """In lower case. All other words share one token."""
    tokenizers = import_extra("tokenizers", "language")
    if not words:
        raise UserError("RandomModel.vocabulary is empty. List its words, or name a model whose tokenizer to use.")
    entries = dict.fromkeys([END, REPLY, UNKNOWN, OPEN, CLOSE, *(word.lower() for word in words)])
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(entries)}, UNKNOWN))
    backend.normalizer = tokenizers.normalizers.Lowercase()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(WORD), "removed", invert=True)
    decoders = tokenizers.decoders
    backend.decoder = decoders.Sequence(
        [
            decoders.WordPiece(cleanup=False),
            decoders.Fuse(),
            decoders.Replace(tokenizers.Regex(r"(?<=\[) | (?=[]:])"), ""),
        ]
    )
    return import_extra("transformers", "language").PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=END,
        pad_token=END,
        unk_token=UNKNOWN,
        extra_special_tokens=[REPLY],
        chat_template="{{ messages[-1].content }}" + REPLY,
    )
