"""Wraps a causal language model with a LoRA adapter, and with hooks that scale its feed-forward channels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import gin
import numpy as np
import torch
from torch import Tensor, nn

from ...data import UserError
from ...data.errors import import_extra
from ...data.ranges import Positive, PositiveInt
from .layout import Layout, padded, prefix_tree

# The prefixes of a checkpoint's weights.
BASE = "base."
ADAPTER = "adapter."
# The architectures in which tokens meet only in attention, and learn their order only from `position_ids`.
PLAIN_ARCHITECTURES = ("llama", "qwen2", "qwen3")


class Adapter(Protocol):
    def wrap(self, model: Any) -> Any:
        """Adds the adapter to `model` in place, and returns peft's wrapper around it."""


class Predictions(NamedTuple):
    """What a model predicts at the responses' tokens. Tokens that follow the same context may share a distribution."""

    distributions: Tensor  # (D, V) log-probabilities
    rows: Tensor  # (K,): which of those predicts each token
    log_probs: Tensor  # (K,): of the tokens themselves


@gin.configurable
@dataclass(frozen=True)
class LoRA:
    """A low-rank adapter (Hu et al., arXiv 2106.09685), trained while the model's own weights stay frozen. `targets`
    name the layers to adapt; None takes every linear one but the output. There is no dropout."""

    rank: PositiveInt = 64
    alpha: Positive = 64  # the adapter's output is scaled by alpha / rank
    targets: Sequence[str] | None = None  # the ends of layers' names, such as 'q_proj'

    def wrap(self, model: Any) -> Any:
        """Adds the adapter to `model` in place, and returns peft's wrapper around it."""
        peft = import_extra("peft", "language")
        targets = "all-linear" if self.targets is None else list(self.targets)
        names = [f".{name}" for name, _ in model.named_modules()]
        absent = [target for target in self.targets or () if not any(name.endswith(f".{target}") for name in names)]
        if absent:
            raise UserError(f"LoRA.targets names {absent}, which the model lacks. Use None for all its linear layers.")
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=self.rank, lora_alpha=self.alpha, target_modules=targets)
        try:
            return peft.get_peft_model(model, config)
        except ValueError as error:
            raise UserError(f"LoRA.targets = {self.targets} cannot be adapted: {str(error)[:300]}") from error


class Network(nn.Module):
    """A language model that gives the log-probabilities of responses, and knows which of its weights to store."""

    def __init__(
        self,
        model: Any,
        lora: Adapter | None,  # None: every weight is trained
        stores_base: bool,  # True if the base model's weights cannot be loaded again from elsewhere
        checkpointing: bool = False,
    ) -> None:
        super().__init__()
        self.stores_base = stores_base or lora is None
        if lora is None:
            model.float()  # weights that are trained need full precision
        # Named before peft renames them, so that they carry over between phases with and without an adapter.
        self._base = dict(model.named_parameters())
        self.model: Any = model
        self._peft: list[Any] = [lora.wrap(model)] if lora else []  # a list, so that its weights are not listed twice
        self._adapter = {name: weight for name, weight in model.named_parameters() if lora and weight.requires_grad}

        # Then a mask alone says what each token sees, so sequences can share the tokens that they begin with.
        config = model.config
        self.plain_attention: bool = (
            config.model_type in PLAIN_ARCHITECTURES
            and config._attn_implementation == "sdpa"
            and not getattr(config, "sliding_window", None)
        )

        # The channels of a gated feed-forward network are the inputs of its last layer, `down_proj`.
        self._gains: Tensor | Sequence[Tensor] | None = None
        self._projections = [
            layer.down_proj
            for layer in model.modules()
            if hasattr(getattr(layer, "down_proj", None), "in_features")
            if hasattr(layer, "gate_proj") or hasattr(layer, "gate_up_proj")
        ]
        for index, projection in enumerate(self._projections):
            # Hooked after peft has wrapped the layer, so that the base and the adapter both see the gains.
            projection.register_forward_pre_hook(partial(self._apply_gains, index))

        model.eval()  # dropout would make the learner's probabilities differ from the sampler's
        if checkpointing:
            if not model.supports_gradient_checkpointing:
                raise UserError(f"{type(model).__name__} needs LanguageAgent.gradient_checkpointing = False.")
            model.activation_checkpointing_enable()
            # transformers checkpoints a layer only in training mode. Its submodules, with their dropout, stay in eval.
            for part in model.modules():
                part.training = getattr(part, "gradient_checkpointing", False)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def channels(self) -> tuple[int, int]:
        """Returns the number of feed-forward layers, L, and of channels in each, F."""
        widths = {projection.in_features for projection in self._projections}
        if len(widths) != 1:
            raise UserError(
                f"Channel noise needs gated feed-forward layers of one width (`gate_proj` and `down_proj`), and "
                f"{type(self.model).__name__} has {f'the widths {sorted(widths)}' if widths else 'none'}. Use a model "
                "such as Qwen2 or Llama, or set LanguageAgent.noise_type = None."
            )
        return len(self._projections), widths.pop()

    @contextmanager
    def perturbed(self, gains: Tensor | Sequence[Tensor] | None) -> Iterator[None]:
        """Multiplies the feed-forward channels by `gains` inside this context.

        Each layer's gains are (F,), or (R, 1, F) to give each row its own. Run the backward pass inside the context
        too, since gradient checkpointing repeats the forward pass then.
        """
        before = self._gains
        self._gains = gains
        try:
            yield
        finally:
            self._gains = before

    def _apply_gains(self, index: int, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
        if self._gains is None:
            return None
        [x] = inputs
        if x.ndim != 3:
            raise UserError(
                f"{type(self.model).__name__} mixes the tokens of all rows in its feed-forward layers, as a mixture "
                "of experts does, so no row's sensitivity can be told. Set LanguageAgent.noise_type = None."
            )
        # The gains stay in float32, since bfloat16 would round those near 1 to steps of 0.008.
        return ((x * self._gains[index]).to(x.dtype),)

    @contextmanager
    def reference(self) -> Iterator[None]:
        """Runs the base model inside this context: no adapter, no noise and no gradients."""
        with torch.no_grad(), self.perturbed(None), self._peft[0].disable_adapter():
            yield

    def arrange(self, sequences: Sequence[list[int]]) -> Layout:
        """Returns the layout in which the model reads the sequences fastest. Equal ones are read once in any."""
        if not self.plain_attention:
            return padded(sequences)
        layouts = (padded(sequences), prefix_tree(sequences))
        return min(layouts, key=lambda layout: layout.cost(self.model.config.hidden_size))

    def read(self, layout: Layout, places: np.ndarray, use_cache: bool = False) -> tuple[Any, Tensor]:
        """Runs the model, with logits (D, V) at those places (K,) only. Also returns each place's row in them (K,)."""
        different, rows = np.unique(places, return_inverse=True)
        wanted = np.zeros(layout.tokens.shape, bool)
        wanted.flat[different] = True
        kept = torch.from_numpy(wanted).to(self.device)
        output = self.model(**layout.inputs(self.device), use_cache=use_cache, logits_to_keep=kept)
        return output, torch.from_numpy(rows).to(self.device)

    def forward(
        self, prompts: Sequence[list[int]], responses: Sequence[list[int]], temperature: float, separate: bool = False
    ) -> Predictions:
        """Predicts the responses' tokens. With `separate`, each row is read by itself, as gains of its own require."""
        sequences = [(prompt + response)[:-1] for prompt, response in zip(prompts, responses, strict=True)]
        layout = padded(sequences, merge_equal=False) if separate else self.arrange(sequences)
        predicting = [places[len(prompt) - 1 :] for prompt, places in zip(prompts, layout.places, strict=True)]
        output, rows = self.read(layout, np.concatenate(predicting))
        distributions = (output.logits.float() / temperature).log_softmax(-1)
        tokens = torch.tensor([token for each in responses for token in each], dtype=torch.int64, device=self.device)
        log_probs = distributions.flatten().index_select(0, rows * distributions.shape[1] + tokens)
        return Predictions(distributions, rows, log_probs)

    def weights(self) -> dict[str, Tensor]:
        """Returns what a checkpoint stores: the adapter, and the base model if it cannot be loaded from elsewhere."""
        base = {BASE + name: p for name, p in self._base.items()} if self.stores_base else {}
        return base | {ADAPTER + name: p for name, p in self._adapter.items()}

    def expect(self, stored: Mapping[str, Tensor]) -> None:
        """Prepares to load `stored`. A base model in it replaces the published one, and is stored from then on."""
        self.stores_base |= any(name.startswith(BASE) for name in stored)

    def export(self, folder: Path, tokenizer: Any) -> None:
        """Writes `adapter/` in the format of peft, and `base/`, if that is stored, in the format of transformers."""
        if self.stores_base:
            self.model.save_pretrained(folder / "base", state_dict=self._base_state())
            tokenizer.save_pretrained(folder / "base")
        for wrapped in self._peft:
            wrapped.save_pretrained(folder / "adapter", save_embedding_layers=False)

    def _base_state(self) -> dict[str, Tensor]:
        """The model's state without the adapter, under the names that it had before peft wrapped its layers."""
        state = self.model.state_dict()
        return {name.replace(".base_layer.", "."): value for name, value in state.items() if name not in self._adapter}
