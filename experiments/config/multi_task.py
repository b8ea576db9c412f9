"""AMAGO's MultiTaskAgent, which is ginrl's Agent with NCriticsTwoHot."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .names import Names, is_ours
from .statements import Binding, Definition, Import, Statement
from .values import Macro, Reference, covers, rename

NAME = "MultiTaskAgent"
AMAGO_DEFAULTS = {"online_coeff": 0.0, "offline_coeff": 1.0, "num_actions_for_value_in_actor_loss": 3}


def as_agent(layers: Sequence[Sequence[Statement]], names: Names, chosen: bool = False) -> list[list[Statement]]:
    """The same layers without that name. Its bindings win over Agent's if it is the agent, and otherwise do nothing.

    A config that imports AMAGO gets AMAGO's defaults for it. `chosen` says that it is the agent, whatever is bound.
    """
    statements = [statement for layer in layers for statement in layer]
    bindings = [each for each in statements if isinstance(each, Binding)]
    macros = {each.name: each.value for each in statements if isinstance(each, Definition)}

    def means(name: str, wanted: str) -> bool:
        return name.rpartition(".")[2] == wanted and all(is_ours(each.wrapped) for each in names.candidates(name))

    def refers_to(value: Any, wanted: str) -> bool:
        value = macros.get(value.name) if isinstance(value, Macro) else value
        return isinstance(value, Reference) and means(value.name, wanted)

    choices = {each.scope: each for each in bindings if each.parameter == "agent_type"}.values()
    chosen = bool(choices) and (chosen or any(refers_to(each.value, NAME) for each in choices))
    own = [each for each in bindings if chosen and means(each.name, NAME)]

    def translated(statement: Statement) -> list[Statement]:
        if not isinstance(statement, Binding | Definition):
            return [statement]
        statement = replace(statement, value=rename(statement.value, lambda n: "Agent" if means(n, NAME) else n))
        if isinstance(statement, Definition):
            return [statement]
        if means(statement.name, NAME):
            statement = replace(statement, name="Agent")
            if not chosen:
                return []
        elif not (chosen and means(statement.name, "Agent")):
            return [statement]
        elif any(each.parameter == statement.parameter and covers(each.scope, statement.scope) for each in own):
            return []
        is_scalar = statement.parameter == "critic_type" and refers_to(statement.value, "NCritics")
        return [replace(statement, value=defaults["critic_type"]) if is_scalar else statement]

    for_amago = any(isinstance(each, Import) and each.module.partition(".")[0] == "amago" for each in statements)
    defaults = {"critic_type": Reference("", "NCriticsTwoHot", False)} | (AMAGO_DEFAULTS if for_amago else {})
    result = [[new for statement in layer for new in translated(statement)] for layer in layers]
    if chosen:
        place = next(iter(choices)).place
        result[0][:0] = [Binding("", "Agent", parameter, value, place) for parameter, value in defaults.items()]
    return result
