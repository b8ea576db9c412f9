"""AMAGO's and Metamon's gin names. Each is mapped to ginrl's, accepted where it changes nothing, or refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .multi_task import as_agent
from .names import Names, is_ours
from .statements import Binding, Definition, Import, Place, Statement
from .values import Macro, rename, to_gin


@dataclass(frozen=True)
class Rule:
    """What becomes of a binding. With no `targets` it is dropped."""

    targets: Sequence[str] = ()  # ginrl's settings that take the value
    convert: Callable[[Any], Any] = lambda value: value
    only: Sequence[Any] | None = None  # if given, any other value is refused
    lacks: str = ""  # what such a value would need, for the refusal


def moved(*targets: str) -> Rule:
    return Rule(targets)


def only(*values: Any, lacks: str) -> Rule:
    return Rule(only=values, lacks=lacks)


def _piece_length(value: Any) -> Any:
    """AMAGO's default is 1e10, for no limit."""
    if isinstance(value, float) and value >= 1e10:
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


RENAMED = {"MetamonAMAGOExperiment": "Experiment", "MetamonMaskedActor": "Actor"}

MISSING = {
    **dict.fromkeys(["ResidualActor", "MetamonMaskedResidualActor"], "residual actor. Use Actor, which is an MLP"),
    "NCriticsHLGauss": "HL-Gauss critics. Use NCriticsTwoHot",
    "Beta": "Beta distribution. Use Actor.cont_dist_kind = 'normal' or 'gmm'",
    "MambaTrajEncoder": "Mamba encoder. Use TformerTrajEncoder or GRUTrajEncoder",
    **dict.fromkeys(
        ["FlexAttention", "VanillaFlexAttention", "SlidingWindowFlexAttention"],
        "FlexAttention. For a sliding window, set FlashAttention.window_size",
    ),
    **dict.fromkeys(["NatureishCNN", "DrQCNN", "IMPALAishCNN", "GridworldCNN"], "named CNNs. Use CNNTstepEncoder"),
    "MetamonPerceiverTstepEncoder": "Perceiver turn encoder. Use MetamonTstepEncoder or SlotTstepEncoder",
}

_ALWAYS_MASKS = only(None, [], ["illegal_actions"], lacks="actor that takes other keys than the action mask")
_SET_BY_THE_AGENT = Rule()  # AMAGO's agent passes its own `num_critics`, so such a binding has no effect there either

RULES = {
    "Agent.pass_obs_keys_to_actor": _ALWAYS_MASKS,
    "Agent.critic_loss_weight": moved("Experiment.critic_loss_weight"),
    "InputNorm.init_nu": Rule(),  # the first batch replaces it
    "Actor.mask_illegal_actions": only(True, lacks="actor that ignores the action mask"),
    "Discrete.clip_prob_low": moved("Actor.prob_floor"),
    "Discrete.clip_prob_high": moved("Actor.prob_ceiling"),
    "NCritics.num_critics": _SET_BY_THE_AGENT,
    "NCriticsTwoHot.num_critics": _SET_BY_THE_AGENT,
    "DiskTrajDataset.dset_max_size": moved("Experiment.dset_max_size"),
    "DiskTrajDataset.dset_min_size": only(1, lacks="least number of trajectories. Set Agent.warmup_env_steps"),
    "DiskTrajDataset.relabeler": only(None, lacks="relabeler classes. Write a function for ReplayBuffer.transforms"),
    "Experiment.always_load_latest": only(False, lacks="collector process that follows another's checkpoints"),
    "Experiment.always_save_latest": Rule(),  # that copy of the weights is for those collectors
    "Experiment.async_env_mp_context": Rule(),  # how workers are started changes no result
    "Experiment.has_dset_edit_rights": moved("Experiment.has_replay_buffer_rights"),
    "Experiment.sample_actions": moved("Experiment.sample_actions_train", "Experiment.sample_actions_val"),
    "Experiment.traj_save_len": Rule(["Experiment.traj_save_len"], _piece_length),
    "Experiment.wandb_project": Rule(["Experiment.wandb_project"], lambda name: "ginrl" if name is None else name),
    "FFTstepEncoder.auto_scale": only(False, lacks="automatic widths. Set FFTstepEncoder.d_hidden and d_output"),
    "FFTstepEncoder.out_norm": Rule(["FFTstepEncoder.norm"], lambda norm: "none" if norm is None else norm),
    "SigmaReparam.bias": only(True, lacks="sigma reparametrisation without a bias"),
    "SigmaReparam.fast_init": only(False, lacks="other initialisation of the sigma reparametrisation"),
    "TformerTrajEncoder.causal": only(True, lacks="attention to steps that acting cannot see yet"),
    "TformerTrajEncoder.pos_emb": Rule(
        ["TformerTrajEncoder.position"],
        {"fixed": "sinusoidal", "rope": "rotary"}.get,
        only=["fixed", "rope"],
        lacks="learnt positions. Use 'fixed' or 'rope'",
    ),
    "MetamonTstepEncoder.numerical_tokens": moved("MultiModalEmbedding.numerical_tokens"),
    "MetamonTstepEncoder.dropout": moved("TransformerTurnEmbedding.dropout", "MultiModalEmbedding.dropout"),
    "TransformerTurnEmbedding.numerical_tokens": moved("MultiModalEmbedding.numerical_tokens"),
    **{
        f"TransformerTurnEmbedding.{size}": moved(f"MetamonTstepEncoder.{size}")
        for size in ("d_model", "n_heads", "n_layers", "scratch_tokens")
    },
}
# AMAGO's `FFTstepEncoder.norm` is that of the hidden layers, and ginrl's that of the output.
HIDDEN_NORM = only(None, "none", lacks="norm in the hidden layers, which is what `norm` means beside `out_norm`")


def translate(layers: Sequence[Sequence[Statement]], names: Names) -> list[list[Statement]]:
    """The same layers in ginrl's names. A class of the user's own is left alone, whatever its name."""
    layers = as_agent(layers, names)
    statements = [statement for layer in layers for statement in layer]
    translator = _Translator(statements, names)
    return [[new for statement in layer for new in translator.statement(statement)] for layer in layers]


def is_amago_s(statement: Statement) -> bool:
    """Whether only a file that was written for AMAGO would hold it."""
    if isinstance(statement, Import):
        return statement.module.partition(".")[0] == "amago"
    if not isinstance(statement, Binding):
        return False
    key = _key(statement)
    return statement.name.startswith("amago.") or (key in RULES and key not in RULES[key].targets)


class _Translator:
    def __init__(self, statements: Sequence[Statement], names: Names) -> None:
        self._names = names
        self._macros = {each.name: each.value for each in statements if isinstance(each, Definition)}
        self._has_out_norm = any(isinstance(b, Binding) and _key(b) == "FFTstepEncoder.out_norm" for b in statements)

    def statement(self, statement: Statement) -> list[Statement]:
        if not isinstance(statement, Binding | Definition):
            return [statement]
        statement = replace(statement, value=rename(statement.value, lambda name: self._name(name, statement.place)))
        if isinstance(statement, Definition):
            return [statement]
        return self._binding(replace(statement, name=self._name(statement.name, statement.place)))

    def _name(self, name: str, place: Place) -> str:
        last = name.rpartition(".")[2]
        if (last not in MISSING and last not in RENAMED) or self._names.candidates(name):
            return name
        if last in MISSING:
            raise place.error(f"{last} cannot be used: ginrl has no {MISSING[last]}.")
        return RENAMED[last]

    def _binding(self, binding: Binding) -> list[Statement]:
        key = _key(binding)
        value = binding.value
        if isinstance(value, Macro):
            value = self._macros.get(value.name, value)
        rule = RULES.get(key)
        if key == "FFTstepEncoder.norm" and (self._has_out_norm or value is None):
            rule = HIDDEN_NORM
        if rule is None or not all(is_ours(entry.wrapped) for entry in self._names.candidates(binding.name)):
            return [binding]
        if rule.only is not None and (list(value) if isinstance(value, tuple) else value) not in rule.only:
            raise binding.place.error(f"{key} = {to_gin(value)} cannot be used: ginrl has no {rule.lacks}.")
        converted = rule.convert(value)
        new_value = binding.value if converted is value else converted  # a macro stays one where it can
        targets = (target.split(".") for target in rule.targets)
        return [replace(binding, name=name, parameter=parameter, value=new_value) for name, parameter in targets]


def _key(binding: Binding) -> str:
    return f"{binding.name.rpartition('.')[2]}.{binding.parameter}"
