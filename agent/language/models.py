"""Sources of a language model and its tokenizer: pretrained from the Hugging Face hub or a folder, or untrained."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import gin
import torch
from safetensors import SafetensorError

from ...data import UserError
from ...data.errors import import_extra
from .prompts import CLOSE, OPEN

# The special tokens of `word_tokenizer`, and what it takes for a word.
END = "<|end|>"
REPLY = "<|reply|>"
UNKNOWN = "<|unknown|>"
WORD = r"</?\w+>|\w+\[?|\S"  # a tag; a word, perhaps with its opening bracket; any other sign


class ModelSource(ABC):
    """Describes a model. Nothing is downloaded or built until `tokenizer` or `model` is called."""

    published: ClassVar[bool]  # True if `model()` always gives the same weights, so checkpoints can leave them out

    @abstractmethod
    def tokenizer(self) -> Any:
        """Returns a tokenizer of transformers that has a chat template."""

    @abstractmethod
    def model(self, tokenizer: Any) -> Any:
        """Returns a causal language model of transformers."""

    def computing_in(self, dtype: torch.dtype) -> "ModelSource":
        """Returns the source to use in a run whose matrix products have that dtype."""
        return self


@contextmanager
def without_bars() -> Iterator[Any]:
    """Yields the transformers module with its progress bars off, since it draws them even into a log file."""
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
    """Yields the transformers module, and turns a failure to load the model `name` into a UserError."""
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
        location = _folder_or_hub_id(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(location, revision=revision, trust_remote_code=False)
        if (tokenizer.eos_token, tokenizer.unk_token) == (END, UNKNOWN):
            # An exported `word_tokenizer`. Beside a Qwen2 model, AutoTokenizer rebuilds it as Qwen's own kind.
            return transformers.PreTrainedTokenizerFast.from_pretrained(location, revision=revision)
        return tokenizer


def _folder_or_hub_id(name: str) -> str:
    folder = Path(name).expanduser()
    return str(folder) if folder.is_dir() else name


@gin.configurable
@dataclass(frozen=True)
class PretrainedModel(ModelSource):
    """A pretrained model. `name` is an id on the Hugging Face hub, or a folder. Code that ships with it is not run."""

    name: str | None = None
    revision: str | None = None  # a branch, tag or commit on the hub; None: the latest
    # Of the frozen weights. 'auto' follows Experiment.mixed_precision, which saves converting them in every pass.
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    published = True

    def _name(self) -> str:
        if not self.name:
            raise UserError("LanguageAgent has no model. Bind PretrainedModel.name to a hub id or a folder.")
        return self.name

    def computing_in(self, dtype: torch.dtype) -> "PretrainedModel":
        return replace(self, dtype=str(dtype).removeprefix("torch.")) if self.dtype == "auto" else self

    def tokenizer(self) -> Any:
        return _pretrained_tokenizer(self._name(), self.revision)

    def model(self, tokenizer: Any) -> Any:
        with _loading(self._name()) as transformers:
            model, report = transformers.AutoModelForCausalLM.from_pretrained(
                _folder_or_hub_id(self._name()),
                revision=self.revision,
                dtype=torch.float32 if self.dtype == "auto" else getattr(torch, self.dtype),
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
    """An untrained model. `config` holds the settings of that `architecture` in transformers."""

    vocabulary: str | Sequence[str] = ()  # a model whose tokenizer is borrowed, or words that get one token each
    architecture: str = "qwen2"  # a `model_type` of transformers
    config: dict[str, Any] | None = None  # such as {'hidden_size': 64, 'num_hidden_layers': 2}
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
    """Builds a tokenizer with one token for each of `words`. It ignores case, and all other words share one token."""
    tokenizers = import_extra("tokenizers", "language")
    if not words:
        raise UserError("RandomModel.vocabulary is empty. List its words, or name a model whose tokenizer to use.")
    entries = dict.fromkeys([END, REPLY, UNKNOWN, OPEN, CLOSE, *(word.lower() for word in words)])
    token_ids = {word: index for index, word in enumerate(entries)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(token_ids, UNKNOWN))
    backend.normalizer = tokenizers.normalizers.Lowercase()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(WORD), "removed", invert=True)
    # Decoding joins the words with spaces, and then removes those after '[' and before ']' or ':', as in click[red].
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
