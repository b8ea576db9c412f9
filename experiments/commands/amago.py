"""`ginrl import`: turns a state dict of AMAGO's or Metamon's into a run."""

import logging
import pickle
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import gin
import torch
from torch import Tensor

from ...agent import Learner
from ...data import UserError
from ...encoders.moments import from_mean_square
from ..experiment import Experiment
from ..loading.request import ConfigRequest, PathLike
from ..metrics.tracking import JsonLines
from ..run import opened
from ..storage.folder import RunFolder
from ..storage.weights import load_weights
from ..training.loop import train_phase
from ..training.phase import Phase

log = logging.getLogger("ginrl")

# Patterns in AMAGO's weight names, and ginrl's names for them. They are applied in order.
RENAMES = [
    (r"(?<!\.emb_transformer)\.norm\.(weight|bias)$", r".\1"),  # AMAGO wraps its norms, and Metamon's encoder does not
    (r"\.norm\.scale$", ".weight"),  # an RMSNorm's gain
    (r"\.in_norm\.", ".input_norm."),
    (r"\.out_norm\.", ".norm."),
    (r"\._t$", ".t"),
    (r"\.base\.layers\.(\d+)", lambda match: f".mlp.hidden.{int(match[1]) + 1}"),
    (r"\.base\.in_layer", ".mlp.hidden.0"),
    (r"\.base\.out_layer", ".mlp.output"),
    (r"\.tformer\.inp\.", ".embed."),
    (r"\.tformer\.", "."),
    (r"\.attention_layer\.(qkv|out)_projection", r".\1"),
    (r"\.attention_layer\.head_scaler", ".head_scale"),
    (r"^popart\.", "value_norm."),
    (r"\.net\.inp_layer", ".first"),
    (r"\.net\.core_layers", ".rest"),
    # Metamon's turn encoder
    (r"\.extra_emb\.", ".extra."),
    (r"\.turn_embedding\.", ".turn."),
    (r"\.token_embedding\.text_emb\.", ".tokens.table."),
    (r"\.multimodal_fuse\.text_emb\.", ".fuse.words."),
    (r"\.multimodal_fuse\.num_emb\.", ".fuse.numbers."),
    (r"\.emb_transformer\.layers\.(\d+)\.linear", r".emb_transformer.layers.\1.ff"),
    (r"\.emb_transformer\.layers\.", ".emb_transformer.blocks."),
    (r"\.tformer_embedding\.emb_transformer\.", ".transformer."),
    (r"\.self_attn\.out_proj\.", ".out."),
]
WORD_TABLE = "tstep_encoder.turn.tokens.table.weight"


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Reads a file of tensors with torch's restricted loader, which builds no other object and runs no code."""
    if not path.is_file():
        raise UserError(f"The policy file {path} does not exist.")
    advice = "Save it with torch.save(agent.state_dict(), path)."
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError) as error:
        raise UserError(f"{path} is damaged, or holds more than tensors; nothing in it was run. {advice}") from error
    if not isinstance(stored, dict) or not all(isinstance(value, Tensor) for value in stored.values()):
        raise UserError(f"{path} is not a state dict. {advice}")
    for name, value in stored.items():
        if not value.isfinite().all():
            raise UserError(f"{path} holds NaN or infinity in '{name}'.")
    return {str(name): value for name, value in stored.items()}


def translate(theirs: dict[str, Tensor], ours: dict[str, Tensor], rotary: bool = False) -> dict[str, Tensor]:
    """Gives AMAGO's weights ginrl's names and layouts. What does not fit is left as it is, for the loader to report."""
    renamed = _renamed(theirs)
    weights = {name: _in_our_layout(name, renamed, ours, rotary) for name in renamed}
    # With `normalize_inputs = False` AMAGO still stores the normaliser, and its weights do not show that it was off.
    if idle := [name for name in weights if ".input_norm." in name and f"{name.rpartition('.')[0]}.mu" not in ours]:
        log.warning("The stored input normaliser is left out, as is right for normalize_inputs = False alone.")
        weights = {name: value for name, value in weights.items() if name not in idle}
    for name in [name for name in weights if name.endswith(".nu")]:
        layer = name.removesuffix("nu")
        mu, nu = weights[f"{layer}mu"], weights.pop(name)
        moments = from_mean_square(mu, nu) if layer.endswith("input_norm.") else {"variance": nu - mu.square()}
        weights |= {layer + key: value for key, value in moments.items()}
    # Without head scaling AMAGO still stores the scales, as ones.
    return {k: v for k, v in weights.items() if k in ours or not (k.endswith(".head_scale") and (v == 1).all())}


def _renamed(theirs: dict[str, Tensor]) -> dict[str, Tensor]:
    last_critic_layer = sum(bool(re.fullmatch(r"critics\.net\.core_layers\.\d+\.weight", name)) for name in theirs)
    weights = {}
    for name, value in theirs.items():
        if name.startswith("maximized_critics."):  # a copy of the critics
            continue
        for pattern, replacement in RENAMES:
            name = re.sub(pattern, replacement, name)
        block, is_joined, kind = name.partition(".self_attn.in_proj_")
        if is_joined and value.ndim:  # torch's attention has the queries' rows, and then the keys' and the values'
            query, key_value = value.tensor_split([len(value) // 3])
            weights |= {f"{block}.query.{kind}": query, f"{block}.key_value.{kind}": key_value}
            continue
        weights[name.replace(".net.output_layer", f".rest.{last_critic_layer}")] = value
    return weights


def _in_our_layout(name: str, weights: dict[str, Tensor], ours: dict[str, Tensor], rotary: bool) -> Tensor:
    value = weights[name]
    if name.endswith((".qkv.weight", ".qkv.u")):
        head_scale = weights.get(name.split(".qkv.")[0] + ".head_scale")  # it has one value for each head
        if head_scale is not None and len(value) % ((6 if rotary else 3) * head_scale.numel()) == 0:
            # Rows go from (q/k/v, head width, head) to (q/k/v, head, head width).
            rows = value.unflatten(0, (3, -1, head_scale.numel())).transpose(1, 2)
            if rotary:  # AMAGO turns feature i of a query or key with i + width / 2, and ginrl turns neighbours
                rows = torch.cat([rows[:2, :, torch.arange(rows.shape[2]).view(2, -1).T.flatten()], rows[2:]])
            return rows.flatten(0, 2)
    elif name.endswith(".t"):  # a normaliser's step count
        return value.flatten()[0].long()
    elif (own := ours.get(re.sub(r"\.nu$", ".mu", name))) is not None and value.squeeze().shape == own.squeeze().shape:
        return value.reshape(own.shape)
    return value


def _check_vocabulary(policy: Path, weights: dict[str, Tensor], ours: dict[str, Tensor]) -> None:
    """A checkpoint does not hold its words, so only their number can be checked."""
    stored, own = (each[WORD_TABLE].shape[:1] if WORD_TABLE in each else () for each in (weights, ours))
    if stored and own and stored != own:
        raise UserError(
            f"{policy} knows {stored[0] - 1:,} words, but the vocabulary has {own[0] - 1:,}. Bind Vocabulary.path to "
            "the file that it was trained with. For the models of Metamon's paper that is allreplaysv3.json."
        )


def import_policy(policy: Path, request: ConfigRequest, path: PathLike) -> dict[str, Any]:
    """Stores the weights as the first checkpoint of a new run's first phase, from which `train` can go on."""
    theirs = read_state_dict(policy)
    if RunFolder(path).exists:
        raise UserError(f"{path} holds a run already. Give --dir a new folder.")

    def initialise(learner: Learner) -> None:
        rotary = getattr(getattr(learner, "traj_encoder", None), "rotary", False)
        weights = translate(theirs, ours := learner.state_dict(), rotary)
        _check_vocabulary(policy, weights, ours)
        load_weights(learner, weights, str(policy))

    request = replace(request, configs=["learners/amago_defaults.gin", *request.configs])
    with opened(request, path, initialise) as (run, context), gin.config_scope([run.phases[0]]):
        context.trackers.append(JsonLines(context.folder.metrics))
        experiment = Experiment(epochs=0, env_steps=None, score_heldout=False)
        summary = train_phase(Phase(run.phases[0], experiment, context), None, initialise)
        folder = context.folder
        folder.write_summary(folder.summary() | {"phases": {run.phases[0]: summary}})
        return folder.summary() | {"dir": str(folder.path)}
