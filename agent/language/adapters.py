"""Reads a LoRA adapter from a folder that PEFT wrote, for training to start from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gin
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...data import UserError
from ...data.errors import import_extra, warn_once

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
# The settings that decide an adapter's layers and its scale. Only these reach peft, since others can name a module
# for it to import.
USED = {"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out"}
USED |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"}
# The settings that make no difference to a plain LoRA's output. Any other must be off.
IGNORED = {"peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path", "revision"}
IGNORED |= {"inference_mode", "lora_dropout", "megatron_core", "qalora_group_size", "runtime_config", "eva_config"}
# The values that count as off. The other ways to initialise an adapter, such as PiSSA, change the base model too.
OFF = {"bias": ("none",), "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal")}


@gin.configurable
@dataclass(frozen=True)
class PretrainedLoRA:
    """A trained LoRA adapter, as a `LanguageAgent.lora_type`. Its rank, scale and layers are those of its own config.

    `folder` holds adapter_config.json and adapter_model.safetensors. It is read whenever the model is built.
    """

    folder: str | None = None

    def wrap(self, model: Any) -> Any:
        """Adds the adapter to `model` in place, and returns peft's wrapper around it."""
        peft = import_extra("peft", "language")
        if not self.folder:
            raise UserError("LanguageAgent has no adapter to start from. Bind PretrainedLoRA.folder.")
        folder = Path(self.folder).expanduser()
        settings = _read_settings(folder / CONFIG)
        stored = _read_weights(folder / WEIGHTS)
        used = {name: value for name, value in settings.items() if name in USED}
        try:
            wrapped = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", **used))
        except (ValueError, TypeError, AttributeError) as error:
            raise UserError(f"{folder / CONFIG} does not suit {type(model).__name__}: {str(error)[:300]}") from error

        # peft would keep a random layer for each weight that is missing, and ignore those that are left over.
        own = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        # With an adapter on `lm_head` or the embeddings, peft stores those layers' own weights too.
        layers = {name.replace("base_model.model.", "", 1): name for name in stored.keys() - own.keys()}
        own |= {layers[name]: weight for name, weight in model.state_dict().items() if name in layers}
        trained_on = str(settings.get("base_model_name_or_path") or "")
        if misfits := [name for name in sorted(own | stored) if _shape(own, name) != _shape(stored, name)]:
            name = misfits[0]
            raise UserError(
                f"{len(misfits)} weights of {folder / WEIGHTS} do not fit this model, such as {name}: "
                f"{_shape(stored, name)} there, {_shape(own, name)} here. Use the base model that it was trained on"
                + (f", {trained_on}." if trained_on else ".")
            )
        if trained_on and model.name_or_path and Path(trained_on).name != Path(model.name_or_path).name:
            warn_once(f"The adapter in {folder} was trained on {trained_on}, and is now used on {model.name_or_path}.")
        peft.set_peft_model_state_dict(wrapped, stored)
        return wrapped


def _shape(weights: dict[str, Tensor], name: str) -> str:
    return str(tuple(weights[name].shape)) if name in weights else "absent"


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(
            f"{path} cannot be read ({error.strerror}). Set PretrainedLoRA.folder to the folder of a PEFT adapter, "
            "such as RUN/<phase>/export/adapter."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged or not JSON ({error}). Save the adapter again.") from error
    if not isinstance(settings, dict) or settings.get("peft_type") != "LORA":
        raise UserError(f"{path} does not describe a LoRA adapter: its `peft_type` must be 'LORA'.")
    for name, value in settings.items():
        is_off = value in OFF[name] if name in OFF else not value
        if not (name in USED or name in IGNORED or is_off):
            raise UserError(
                f"{path} has {name} = {str(value)[:80]}, but PretrainedLoRA reads plain LoRA adapters only."
            )
    return settings


def _read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise UserError(
            f"{path} is missing. An adapter_model.bin is not read, since a pickle can run code: save the adapter "
            "with safetensors."
        )
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is damaged or cannot be read ({error}). Copy it again.") from error
    for name, weight in weights.items():
        if not (weight.is_floating_point() and torch.isfinite(weight.float()).all()):
            raise UserError(f"{name} in {path} must hold finite floating-point numbers.")
    return weights
