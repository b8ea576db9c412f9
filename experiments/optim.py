"""The Optim seam: AdamW with warm-up, clipping, mixed precision and a mean over ranks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..agent.learner import Loss, Metrics
from ..data import UserError
from ..encoders.moments import RunningMoments
from .engine import Engine

MAX_SKIPS_IN_A_ROW = 25  # more than fp16's loss scale needs to settle


class Optim:
    """Nothing in `step` waits for the device. An update whose loss or gradient is not finite is skipped and counted."""

    def __init__(
        self,
        module: nn.Module,
        engine: Engine,
        learning_rate: float,
        warmup_updates: int = 0,
        weight_decay: float = 0.0,
        grad_clip: float | None = None,
    ) -> None:
        self.engine, self.learning_rate, self.warmup_updates = engine, learning_rate, warmup_updates
        self.grad_clip, self.decay = grad_clip, 1.0  # the share of the rate that a schedule leaves
        self.parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        if not self.parameters:
            raise UserError("Experiment.freeze leaves nothing to train.")
        self._adam: Any = torch.optim.AdamW(
            self.parameters.values(), learning_rate, weight_decay=weight_decay, fused=True
        )
        self.updates, self.rank, self.ranks = 0, engine.rank, engine.ranks
        self._skipped, self._streak = torch.zeros((), device=engine.device), torch.zeros((), device=engine.device)
        self._loss = torch.zeros((), device=engine.device)
        for part in module.modules():
            if isinstance(part, RunningMoments):
                part.sum_over_ranks = self.sum

    def sum(self, local: Tensor) -> Tensor:
        return self.engine.sum(local)

    def gradient(self, losses: Iterable[Loss]) -> None:
        self._adam.zero_grad()
        scaler, unit, count = self.engine.scaler, 0, 0
        self._loss = torch.zeros_like(self._loss)
        for loss in losses:
            # The full count is not known yet. The first one keeps the gradient near its final size, which fp16 needs.
            unit, count = unit or max(loss.count, 1), count + loss.count
            (scaler.scale(loss.total / unit) if scaler else loss.total / unit).backward()
            self._loss += loss.total.detach()
        if self.engine.ranks > 1:
            self._average_over_ranks(unit, count)
        else:
            self._loss /= max(count, 1)
            if count and count != unit:
                torch._foreach_mul_(self._gradients(), unit / count)  # pyright: ignore
        if scaler:
            scaler.unscale_(self._adam)
            scaler.update()

    def _gradients(self) -> list[Tensor]:
        return [p.grad for p in self.parameters.values() if p.grad is not None]

    def _average_over_ranks(self, unit: int, count: int) -> None:
        """One message carries the gradients, the loss and the count."""
        parameters = list(self.parameters.values())
        parts = [(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]
        flat = torch.cat([*parts, self._loss[None], self._loss.new_full((1,), count)])
        flat[:-2] *= unit
        flat = self.sum(flat)
        flat /= flat[-1].clamp(min=1)
        self._loss = flat[-2].clone()
        for parameter, part in zip(parameters, flat[:-2].split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)

    def step(self, losses: Iterable[Loss]) -> Metrics:
        self.gradient(losses)
        self.updates += 1
        rate = self.decay * self.learning_rate * min(1.0, self.updates / max(self.warmup_updates, 1))
        norm = nn.utils.get_total_norm(self._gradients(), foreach=True)
        skip = (~(norm + self._loss).isfinite()).float()
        # The fused kernel divides by `grad_scale` and stands still on `found_inf`, as it does for torch's GradScaler.
        self._adam.param_groups[0]["lr"], self._adam.found_inf = rate, skip
        self._adam.grad_scale = (norm / self.grad_clip).clamp(min=1) if self.grad_clip else None
        self._adam.step()
        self._skipped += skip
        self._streak = (self._streak + 1) * skip
        return {"loss": self._loss, "grad_norm": norm, "learning_rate": rate}

    def reset_time(self) -> None:
        for state in self._adam.state.values():
            state["step"].zero_()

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
        if scaler := self.engine.scaler:
            loss_scale = scaler.state_dict()
            state["loss_scale"] = torch.tensor(
                [loss_scale["scale"], loss_scale["_growth_tracker"]], dtype=torch.float64
            )
        for name, parameter in self.parameters.items():
            state |= {f"{name}/{key}": value for key, value in self._adam.state.get(parameter, {}).items()}
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        self.updates = int(state["updates"])
        self._skipped.copy_(state["skipped"])
        self._streak.copy_(state["streak"])
        if scaler := self.engine.scaler:
            scale, growth = state["loss_scale"].tolist()
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale, "_growth_tracker": int(growth)})
        for name, parameter in self.parameters.items():
            if f"{name}/step" in state:
                keys = ("step", "exp_avg", "exp_avg_sq")
                self._adam.state[parameter] = {k: state[f"{name}/{k}"].to(parameter.device, copy=True) for k in keys}
