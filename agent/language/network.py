"""A causal language model with its LoRA adapter, and with gains on its feed-forward channels."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gin
import numpy as np
import torch
from torch import Tensor, nn

from ...data import UserError
from ...data.errors import import_extra
from ...data.ranges import Positive, PositiveInt

BASE, ADAPTER = "base.", "adapter."


@gin.configurable
@dataclass(frozen=True)
class LoRA:
    """`targets` name the layers to adapt; None takes every linear one but the output. There is no dropout."""

    rank: PositiveInt = 64
    alpha: Positive = 64
    targets: Sequence[str] | None = None

    def wrap(self, model: Any) -> Any:
        peft = import_extra("peft", "language")
        targets = "all-linear" if self.targets is None else list(self.targets)
        names = [f".{name}" for name, _ in model.named_modules()]
        if absent := [target for target in self.targets or () if not any(n.endswith(f".{target}") for n in names)]:
            raise UserError(f"LoRA.targets names {absent}, which the model lacks. Use None for all its linear layers.")
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=self.rank, lora_alpha=self.alpha, target_modules=targets)
        try:
            return peft.get_peft_model(model, config)
        except ValueError as error:
            raise UserError(f"LoRA.targets = {self.targets} cannot be adapted: {str(error)[:300]}") from error


class Network(nn.Module):
    """Without `lora`, every weight is trained. `stores_base`: the base model's weights cannot be had elsewhere."""

    def __init__(self, model: Any, lora: LoRA | None, stores_base: bool, checkpointing: bool = False) -> None:
        super().__init__()
        self.stores_base = stores_base or lora is None
        # By the names that they have before peft wraps them, so that they carry over between phases with and without.
        self._base = dict((model if lora else model.float()).named_parameters())
        self.model: Any = model
        self._peft: list[Any] = [lora.wrap(model)] if lora else []  # in a list, or its weights would be listed twice
        self._adapter = {name: p for name, p in model.named_parameters() if lora and p.requires_grad}
        self._gains: Tensor | Sequence[Tensor] | None = None
        self._projections = [
            layer.down_proj
            for layer in model.modules()
            if hasattr(getattr(layer, "down_proj", None), "in_features")
            if hasattr(layer, "gate_proj") or hasattr(layer, "gate_up_proj")
        ]
        for index, projection in enumerate(self._projections):
            # On the wrapped layer, so that the base and the adapter both see the gains.
            projection.register_forward_pre_hook(partial(self._apply_gains, index))
        model.eval()  # dropout would make the learner's probabilities differ from the sampler's
        if checkpointing:
            if not model.supports_gradient_checkpointing:
                raise UserError(f"{type(model).__name__} needs LanguageAgent.gradient_checkpointing = False.")
            model.activation_checkpointing_enable()
            for part in model.modules():  # transformers checkpoints only layers in training mode; their parts stay out
                part.training = getattr(part, "gradient_checkpointing", False)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def channels(self) -> tuple[int, int]:
        """(L, F)."""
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
        """Gains (F,) for each layer, or (R, 1, F) for each row its own. Checkpointed layers run again in the backward
        pass, so that must happen in here too."""
        before, self._gains = self._gains, gains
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
        return ((x * self._gains[index]).to(x.dtype),)  # in float32: near 1, bfloat16 has steps of 0.008

    @contextmanager
    def reference(self) -> Iterator[None]:
        """The base model alone."""
        with torch.no_grad(), self.perturbed(None), self._peft[0].disable_adapter():
            yield

    def forward(self, prompts: Sequence[list[int]], responses: Sequence[list[int]], temperature: float) -> Tensor:
        """Log-probabilities (K, V) at the responses' tokens, and nowhere else."""
        lengths = [len(prompt) + len(response) - 1 for prompt, response in zip(prompts, responses, strict=True)]
        tokens = np.zeros((len(prompts), max(lengths)), np.int64)
        predicts = np.zeros(tokens.shape, bool)
        for row, (prompt, response, length) in enumerate(zip(prompts, responses, lengths, strict=True)):
            tokens[row, :length] = (prompt + response)[:-1]
            predicts[row, len(prompt) - 1 : length] = True
        # Filler comes last, where a causal model cannot see it. With no mask, attention takes its fastest kernel.
        inputs, kept = (torch.from_numpy(array).to(self.device) for array in (tokens, predicts))
        logits = self.model(input_ids=inputs, use_cache=False, logits_to_keep=kept).logits
        return (logits.float() / temperature).log_softmax(-1)

    def weights(self) -> dict[str, Tensor]:
        """What a checkpoint needs."""
        base = {BASE + name: p for name, p in self._base.items()} if self.stores_base else {}
        return base | {ADAPTER + name: p for name, p in self._adapter.items()}

    def expect(self, stored: Mapping[str, Tensor]) -> None:
        """A base that an earlier phase trained replaces the published one, and is stored from then on."""
        self.stores_base |= any(name.startswith(BASE) for name in stored)

    def export(self, folder: Path, tokenizer: Any) -> None:
        """In the formats of peft and transformers."""
        if self.stores_base:
            self.model.save_pretrained(folder / "base", state_dict=self._plain_state())
            tokenizer.save_pretrained(folder / "base")
        for wrapped in self._peft:
            wrapped.save_pretrained(folder / "adapter", save_embedding_layers=False)

    def _plain_state(self) -> dict[str, Tensor]:
        state = self.model.state_dict()
        return {name.replace(".base_layer.", "."): value for name, value in state.items() if name not in self._adapter}
