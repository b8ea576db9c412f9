"""Checks that an actor, critics or an objective keep their contract. Each error names the part at fault."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...data import Batch, UserError
from ..distributions import Distribution
from .heads.actors import BaseActor
from .heads.critics import BaseCritics
from .heads.heads import Heads
from .objectives.base import Objective, Terms
from .settings import AgentSettings

TRIAL_ROWS = 5


def build_part(setting: str, base: type[nn.Module], part_type: Any, *arguments: Any) -> Any:
    """Builds the part that `Agent.<setting>` names, which must be a `base` with a `forward` method."""
    name = f"{getattr(part_type, '__name__', type(part_type).__name__)} (Agent.{setting})"
    if isinstance(part_type, type) and not issubclass(part_type, base):
        raise UserError(f"{name} must be a subclass of ginrl.agent.{base.__name__}.")
    with _blaming(name, "could not be built"):
        part = part_type(*arguments)
    if not isinstance(part, base):
        raise UserError(f"{name} must build a ginrl.agent.{base.__name__}, but it built a {type(part).__name__}.")
    if type(part).forward is base.forward:
        raise UserError(f"{name} has no `forward` method.")
    return part


@torch.no_grad()
def try_heads(heads: Heads) -> None:
    """Runs the actor and the critics on made-up inputs, and checks the shapes that they return."""
    state = heads.gammas.new_zeros(TRIAL_ROWS, heads.d_state)
    actions = heads.gammas.new_zeros(TRIAL_ROWS, heads.actions.width)
    # The target networks are copies in evaluation mode, so no running statistics move.
    with torch.random.fork_rng(devices=[]):
        _try_actor(heads.target_actor, state, actions, len(heads.gammas))
        _try_critics(heads, heads.target_critics, state, actions)


def _try_actor(actor: BaseActor, state: Tensor, actions: Tensor, n_gammas: int) -> None:
    name = f"{type(actor).__name__} (Agent.actor_type)"
    shape = (len(state), n_gammas, actions.shape[1])
    with _blaming(name, f"failed on states of shape {tuple(state.shape)}"):
        actor(state, None, acting=True)
        policy = actor(state, None)
        if not isinstance(policy, Distribution):
            raise UserError(f"{name} must return a ginrl.agent.Distribution, but it returned {_describe(policy)}.")
        _require_shape(name, "its distribution's sample()", policy.sample(), shape, "rows, discounts, action width")
        _require_shape(name, "its distribution's mode()", policy.mode(), shape, "rows, discounts, action width")
    with _blaming(name, "needs a `cloning_loss` method, or a distribution with `log_prob`, that runs"):
        _require_shape(name, "cloning_loss", actor.cloning_loss(state, policy, actions), shape[:2], "rows, discounts")


def _try_critics(heads: Heads, critics: BaseCritics, state: Tensor, actions: Tensor) -> None:
    name = f"{type(critics).__name__} (Agent.critic_type)"
    shape = (heads.num_critics, len(state), len(heads.gammas))
    with _blaming(name, f"failed on states of shape {tuple(state.shape)}"):
        outputs = critics.of_stored(critics.prepare(state), actions)
        _require_shape(name, "forward", critics.raw(outputs), shape, "critics, rows, discounts")
        loss = critics.loss(outputs, state.new_zeros(shape[1:]), heads.value_norm)
        _require_shape(name, "loss", loss, shape, "critics, rows, discounts")


def refuse_ignored_settings(objective: Objective, heads: Heads) -> None:
    """A setting that the objective does not read would seem to act, and do nothing."""
    for name in objective.ignores:
        if getattr(heads, name) != getattr(AgentSettings, name):
            raise UserError(
                f"Agent.{name} has no effect under {type(objective).__name__}. Remove that binding, or choose AMAGO's "
                "objective, which reads it: put learners/actor_critic.gin after the shipped config."
            )


@torch.no_grad()
def try_objectives(objectives: Sequence[Objective], batch: Batch[Tensor], states: Tensor, heads: Heads) -> None:
    """Runs each objective in each kind of update, so that an exception in one is reported under its name."""
    for trains_actor in (heads.actor_update_interval == 1, True):
        heads.trains_actor = trains_actor
        for objective in objectives:
            with _blaming(type(objective).__name__, f"failed on states of shape {tuple(states.shape)}"):
                objective(batch, states, heads)


def add_terms(terms: Terms, objective: Objective, new_terms: Any, steps: int, n_gammas: int) -> None:
    """Checks what an objective returned, and adds it to `terms` with the shape (M, G)."""
    name = type(objective).__name__
    if not isinstance(new_terms, dict):
        raise UserError(f"{name} must return a dict of named terms, but it returned {_describe(new_terms)}.")
    if not any(key.endswith("loss") for key in new_terms):
        raise UserError(f"{name} returned the terms {list(new_terms)}. Only a name that ends in 'loss' is minimised.")
    for key, term in new_terms.items():
        if key in terms:
            raise UserError(f"{name} returned the term '{key}', which another objective has. Give it another name.")
        if not isinstance(term, Tensor) or term.shape not in ((steps,), (steps, 1), (steps, n_gammas)):
            raise UserError(
                f"{name} returned {_describe(term)} for '{key}'. A term has one value for each step, so here its "
                f"shape must be ({steps},) or ({steps}, {n_gammas}): take no mean, and pick steps by `batch.rows`."
            )
        terms[key] = term.float().reshape(steps, -1).expand(steps, n_gammas)


def _require_shape(name: str, method: str, result: Any, shape: tuple[int, ...], meaning: str) -> None:
    if not isinstance(result, Tensor) or result.shape != shape:
        raise UserError(f"{name}: {method} gave {_describe(result)}, but must give shape {shape}: {meaning}.")


def _describe(value: Any) -> str:
    return f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


@contextmanager
def _blaming(name: str, what_happened: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (RuntimeError, AttributeError, LookupError, TypeError, ValueError) as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frame for frame in frames if not frame.filename.startswith(torch.__path__[0])][-1]
        raise UserError(f"{name} {what_happened}: {error!r} at {frame.filename}, line {frame.lineno}") from error
