"""The Optim seam: AdamW with warm-up, clipping, mixed precision and a mean over ranks."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...agent.learner import Loss, Metrics, Update
from ...data import UserError
from ...encoders.moments import RunningMoments
from .compiling import Compiled
from .distributed import DistributedRuntime

MAX_SKIPS_IN_A_ROW = 25  # more than fp16's loss scale needs to settle
ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
BETAS = (0.9, 0.999)
EPSILON = 1e-8

Group = dict[str, nn.Parameter]  # by name
MeanLoss = Callable[[Any], tuple[Tensor, dict[str, Tensor]]]  # a batch's mean loss, and its terms


class Optim:
    """Takes AdamW steps on a module's parameters. Nothing in `step` waits for the device.

    An update whose loss or gradient is not finite is skipped and counted. A submodule with an attribute
    `learning_rate_factor` learns that many times as fast as the module around it.
    """

    def __init__(
        self,
        module: nn.Module,
        runtime: DistributedRuntime,
        learning_rate: float,
        warmup_updates: int = 0,
        weight_decay: float = 0.0,
        grad_clip: float | None = None,
    ) -> None:
        self.runtime = runtime
        self.rank = runtime.rank
        self.ranks = runtime.ranks
        self.learning_rate = learning_rate
        self.warmup_updates = warmup_updates
        self.weight_decay = weight_decay
        self.grad_clip = grad_clip
        self.decay = 1.0  # the share of the learning rate that its schedule leaves
        self.updates = 0

        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise UserError("Experiment.freeze leaves nothing to train.")
        # All that fp16's GradScaler reads of an optimiser in order to unscale its gradients.
        self.param_groups = [{"params": list(self.parameters.values())}]
        self._groups = _by_learning_rate(module, self.parameters)
        self._adam: dict[str, list[Tensor]] = {}  # ADAM_STATE of each parameter that has had a gradient

        self._skipped = torch.zeros((), device=runtime.device)
        self._streak = torch.zeros((), device=runtime.device)  # of skipped updates in a row
        self._loss = torch.zeros((), device=runtime.device)
        self._one = torch.ones((), device=runtime.device)  # a Python 1 would be wrapped in a tensor at every use
        if runtime.scaler:  # it makes its scale at first use, and a rank may have to unscale before it has had a loss
            runtime.scaler.scale(self._one)
        if self.ranks > 1:
            for part in module.modules():
                if isinstance(part, RunningMoments):
                    part.sum_over_ranks = lambda local: self.sum(local)  # a deep copy would copy a method's owner

    def sum(self, local: Tensor) -> Tensor:
        return self.runtime.sum(local)

    def gradient(self, losses: Iterable[Loss]) -> None:
        for parameter in self.parameters.values():
            parameter.grad = None
        scaler = self.runtime.scaler
        first_count = 0
        count = 0
        self._loss = torch.zeros_like(self._loss)
        for loss in losses:
            # The full count is not known yet. The first one keeps the gradient near its final size, which fp16 needs.
            first_count = first_count or max(loss.count, 1)
            count += loss.count
            mean = loss.total / first_count
            scaled = scaler.scale(mean) if scaler else mean
            if scaled.requires_grad:  # an update of frozen parts alone has no gradient
                scaled.backward()
            self._loss += loss.total.detach()
        if self.ranks > 1:
            self._average_over_ranks(first_count, count)
        else:
            self._loss /= max(count, 1)
            if count and count != first_count:
                torch._foreach_mul_(self._gradients(), first_count / count)  # pyright: ignore
        if scaler and self._gradients():
            scaler.unscale_(self)
            scaler.update()

    def _gradients(self) -> list[Tensor]:
        return [gradient for p in self.parameters.values() if (gradient := p.grad) is not None]

    def _average_over_ranks(self, first_count: int, count: int) -> None:
        """Exchanges the gradients, the loss and the count of steps in one message."""
        parameters = list(self.parameters.values())
        parts = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        used = [self._loss.new_full((1,), p.grad is not None) for p in parameters]
        flat = torch.cat([*parts, *used, self._loss[None], self._loss.new_full((1,), count)])
        flat[:-2] *= first_count
        flat = self.sum(flat)
        flat /= flat[-1].clamp(min=1)
        self._loss = flat[-2].clone()
        *parts, used_anywhere = flat[:-2].split([*(p.numel() for p in parameters), len(parameters)])
        for parameter, part, is_used in zip(parameters, parts, used_anywhere, strict=True):
            # As in one process, a parameter that no rank used takes no step. Only this case waits for the device.
            if parameter.grad is not None or is_used:
                parameter.grad = part.view_as(parameter)

    def step(self, losses: Iterable[Loss]) -> Metrics:
        self.gradient(losses)
        rate = self._next_rate()
        gradients = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        return self._descend(gradients, self._loss, rate, self.weight_decay) | {"learning_rate": rate}

    def update(self, loss: MeanLoss, then: Callable[[], None], compile: bool) -> Update:
        """Micro-batches and fp16's loss scale are left to the eager update."""

        def eager(batches: Sequence[tuple[Any, int]]) -> Metrics:
            means: Metrics = {}

            def summed(batch: Any, count: int) -> Loss:
                mean, terms = loss(batch)
                for name, term in terms.items():
                    means[name] = term if len(batches) == 1 else means.get(name, 0.0) + term / len(batches)
                return Loss(mean * count, count)

            stepped = self.step(summed(*each) for each in batches)
            then()
            return means | stepped

        def whole(batch: Any) -> tuple[list[str], Tensor]:
            mean, terms = loss(batch)
            found = torch.autograd.grad(mean, parameters, allow_unused=True) if mean.requires_grad else ()
            gradients = {name: gradient for name, gradient in zip(names, found, strict=False) if gradient is not None}
            mean = mean.detach()
            if self.ranks > 1:
                mean, *parts = self._weighted_mean([mean, *gradients.values()], count)
                gradients = dict(zip(gradients, parts, strict=True))
            terms = terms | self._descend(gradients, mean, rate, decay)
            then()
            return list(terms), torch.stack(list(terms.values()))

        def compiled(batches: Sequence[tuple[Any, int]]) -> Metrics:
            if len(batches) != 1 or not graph.is_compiled:
                return eager(batches)
            rate.fill_(learning_rate := self._next_rate())
            count.fill_(batches[0][1])
            names, values = graph(batches[0][0])
            # On a GPU, the graph's next replay overwrites its outputs.
            values = values.tolist() if values.is_cpu else values.clone().unbind()
            return dict(zip(names, values, strict=True)) | {"learning_rate": learning_rate}

        if not compile or self.runtime.scaler:
            return eager
        names, parameters = list(self.parameters), list(self.parameters.values())
        # Tensors, so that one graph serves every value.
        rate, count, decay = (torch.full_like(self._one, value) for value in (0, 0, self.weight_decay))
        for name in names:
            self._adam_state(name)
        graph = Compiled(whole, self.runtime.device)
        return compiled

    def _weighted_mean(self, tensors: list[Tensor], count: Tensor) -> list[Tensor]:
        """Each tensor's mean over the ranks, which count by their steps."""
        flat = self.sum(torch.cat([*(each.flatten() for each in tensors), self._one[None]]) * count)
        parts = (flat[:-1] / flat[-1].clamp(min=1)).split([each.numel() for each in tensors])
        return [part.view_as(each) for part, each in zip(parts, tensors, strict=True)]

    def _next_rate(self) -> float:
        """Counts an update, and returns its learning rate."""
        self.updates += 1
        return self.decay * self.learning_rate * min(1.0, self.updates / max(self.warmup_updates, 1))

    def _adam_state(self, name: str) -> list[Tensor]:
        if name not in self._adam:
            parameter = self.parameters[name]
            self._adam[name] = [torch.zeros_like(self._one), torch.zeros_like(parameter), torch.zeros_like(parameter)]
        return self._adam[name]

    @torch.no_grad()
    def _descend(self, gradients: dict[str, Tensor], loss: Tensor, rate: Any, weight_decay: Any) -> dict[str, Tensor]:
        """Clips the gradients, and steps the parameters that have one."""
        norm = _total_norm(list(gradients.values())) if gradients else loss * 0
        divisor = (norm / self.grad_clip).clamp(min=1) if self.grad_clip else None
        skip = (~(norm + loss).isfinite()).float()
        for (factor, _), group in self._groups.items():
            rows = [(p, gradients[name], *self._adam_state(name)) for name, p in group.items() if name in gradients]
            if rows:
                _adamw(rows, rate * factor, weight_decay, divisor, skip)
        self._skipped.add_(skip)
        self._streak.add_(self._one).mul_(skip)
        return {"loss": loss, "grad_norm": norm}

    def reset_time(self) -> None:
        for step, *_ in self._adam.values():
            step.zero_()

    def skipped(self) -> int:
        """How many updates were skipped so far. Raises if it has become the rule."""
        if self._streak >= MAX_SKIPS_IN_A_ROW:
            raise UserError(
                f"The loss or its gradient was NaN or infinite in {int(self._streak)} updates in a row, up to update "
                f"{self.updates}. None of them changed a weight, and the last checkpoint is intact. Check a custom "
                "encoder or filter, cap exp_filter.clip_weights_high, or lower Experiment.learning_rate."
            )
        return int(self._skipped)

    def state(self) -> dict[str, Tensor]:
        state = {"updates": torch.tensor(self.updates), "skipped": self._skipped, "streak": self._streak}
        if scaler := self.runtime.scaler:
            loss_scale = scaler.state_dict()
            state["loss_scale"] = torch.tensor(
                [loss_scale["scale"], loss_scale["_growth_tracker"]], dtype=torch.float64
            )
        for name, values in self._adam.items():
            state |= {f"{name}/{key}": value for key, value in zip(ADAM_STATE, values, strict=True)}
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        self.updates = int(state["updates"])
        self._skipped.copy_(state["skipped"])
        self._streak.copy_(state["streak"])
        if scaler := self.runtime.scaler:
            scale, growth = state["loss_scale"].tolist()
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale, "_growth_tracker": int(growth)})
        for name, parameter in self.parameters.items():
            if f"{name}/step" in state:
                self._adam[name] = [state[f"{name}/{key}"].to(parameter.device, copy=True) for key in ADAM_STATE]


def _total_norm(tensors: list[Tensor]) -> Tensor:
    if torch.compiler.is_compiling():  # in a form that fuses with what made the tensors
        return torch.stack([each.square().sum() for each in tensors]).sum().sqrt()
    return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(tensors)))  # pyright: ignore


def _adamw(rows: list[Any], rate: Any, weight_decay: Any, divisor: Tensor | None, skip: Tensor) -> None:
    """Each row is a parameter, its gradient and its ADAM_STATE. Gradients are divided by `divisor`, and nothing changes
    if `skip` is 1.

    Eagerly this calls the fused kernel, because the checks that torch.optim.AdamW makes around it take longer than a
    small network's step. The compiler cannot see into that kernel, so it is given the formula.
    """
    if torch.compiler.is_compiling():
        counts = torch.stack([row[2] for row in rows]) + 1
        corrections = torch.stack([-1 / torch.expm1(counts * math.log(beta)) for beta in BETAS], 1)
        for (parameter, gradient, step, mean, square), (first, second) in zip(rows, corrections, strict=True):
            gradient = gradient if divisor is None else gradient / divisor
            new_mean, new_square = mean.lerp(gradient, 1 - BETAS[0]), square.lerp(gradient.square(), 1 - BETAS[1])
            change = new_mean * first / ((new_square * second).sqrt() + EPSILON) + weight_decay * parameter
            for old, new in ((parameter, parameter - rate * change), (mean, new_mean), (square, new_square)):
                old.copy_(torch.where(skip > 0, old, new))
            step.add_(1 - skip)
        return
    parameters, gradients, steps, means, squares = map(list, zip(*rows, strict=True))
    torch._foreach_add_(steps, [1 - skip] * len(steps))  # pyright: ignore
    torch._fused_adamw_(  # pyright: ignore
        parameters,
        gradients,
        means,
        squares,
        [],
        steps,
        lr=rate,
        beta1=BETAS[0],
        beta2=BETAS[1],
        weight_decay=weight_decay,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
        grad_scale=divisor,
        found_inf=skip,
    )


def _by_learning_rate(module: nn.Module, parameters: Group) -> dict[tuple[float, torch.dtype], Group]:
    """Groups the parameters by the product of the `learning_rate_factor`s of the modules that hold them.

    They are also grouped by dtype, since one call of the fused kernel takes one.
    """
    factors = {path: getattr(part, "learning_rate_factor", 1.0) for path, part in module.named_modules()}
    groups: dict[tuple[float, torch.dtype], Group] = {}
    for name, parameter in parameters.items():
        factor = math.prod(factor for path, factor in factors.items() if name.startswith(f"{path}."))
        groups.setdefault((factor, parameter.dtype), {})[name] = parameter
    return groups
