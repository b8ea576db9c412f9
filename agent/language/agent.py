"""The learner for a causal language model, which clones demonstrations or improves by GiGPO under channel noise."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import gin
import numpy as np
import torch
from torch import Tensor

from ...data import Sampling, Trajectory, UserError, Window
from ...data.dataset import Split
from ...data.markers import MemorySetting, Resumable
from ...data.ranges import Positive, PositiveInt
from ..learner import VALIDATION_BATCHES, Learner, Loss, Metrics, Optim, Setup
from .chat import Chat
from .generation import Replies, generate
from .gigpo import GiGPO
from .losses import Losses, Sums
from .models import ModelSource, PretrainedModel, without_bars
from .network import ADAPTER, Adapter, LoRA, Network
from .noise import ChannelNoise
from .policy import LanguagePolicy
from .prompts import Prompt
from .rows import Row, micro_batches, played_rows, shown_rows, situations

NOISE = "noise."  # the prefix of ChannelNoise's buffers among the weights
ONE_TURN = Sampling(1, by_length=True)  # draws every turn of the dataset with the same probability


@gin.configurable
@dataclass(eq=False)
class LanguageAgent(Learner):
    """A causal language model that acts in a text environment. An update is on `Experiment.batch_size` turns, which
    the ranks divide among them."""

    setup: Setup
    objective: Literal["gigpo", "clone"] = "gigpo"  # learn from its own episodes, or imitate the dataset's actions
    model_type: Callable[[], ModelSource] = PretrainedModel
    lora_type: Callable[[], Adapter] | None = LoRA  # or PretrainedLoRA; None: train every weight
    noise_type: Callable[[int, int], ChannelNoise] | None = ChannelNoise  # None: no noise; cloning never has any
    max_prompt_tokens: MemorySetting[PositiveInt] = 4096  # a longer one loses its history, and then its middle
    max_response_tokens: MemorySetting[PositiveInt] = 512
    temperature: Positive = 1.0  # while collecting and learning
    eval_temperature: Positive = 0.4  # in evaluation, if that is not greedy
    passes: PositiveInt = 1  # over each epoch's turns
    micro_batch_size: MemorySetting[Resumable[PositiveInt]] = 4  # different turns in a pass; it changes no result
    generation_batch_size: MemorySetting[Resumable[PositiveInt | None]] = 32  # replies sampled at once; None: all
    gradient_checkpointing: Resumable[bool] = False  # recompute activations in the backward pass, to save memory
    prefill_tokens: MemorySetting[Resumable[PositiveInt | None]] = None  # of those replies' prompts, read in one pass
    stop_at_closing_tag: bool = False  # end a reply at </action>, without waiting for the model's end token

    def __post_init__(self) -> None:
        Learner.__init__(self)
        self.algorithm = GiGPO()
        self._cloning = self.objective == "clone"
        self._check_settings()

        source = self.model_type()
        if self.lora_type:  # otherwise its weights are trained, in float32
            source = source.computing_in(self._compute_dtype())
        tokenizer = source.tokenizer()
        model = source.model(tokenizer)
        context = getattr(model.config, "max_position_embeddings", None)
        if context and self.max_prompt_tokens + self.max_response_tokens > context:
            raise UserError(
                f"LanguageAgent.max_prompt_tokens and max_response_tokens add up to "
                f"{self.max_prompt_tokens + self.max_response_tokens}, but the model reads {context}. Lower them."
            )
        stops = np.ravel(model.generation_config.eos_token_id or []).tolist()  # a model names one id or several
        self.chat = Chat(tokenizer, Prompt(), self.max_prompt_tokens, self.max_response_tokens, stops)

        lora = self.lora_type() if self.lora_type else None
        self.network = Network(model, lora, stores_base=not source.published, checkpointing=self.gradient_checkpointing)
        self.noise = self.noise_type(*self.network.channels()) if self.noise_type and not self._cloning else None
        self.losses = Losses(self.network, self.algorithm, self.temperature, self.micro_batch_size, self.setup.autocast)
        self._epoch = 0
        self._rng = np.random.default_rng(0)

    def _compute_dtype(self) -> torch.dtype:
        one = torch.ones(1, 1, device=self.setup.device)
        with self.setup.autocast():
            return (one @ one).dtype

    def _check_settings(self) -> None:
        setup = self.setup
        if not setup.spaces.text:
            raise UserError(f"LanguageAgent needs an environment with Text spaces, and this one has {setup.spaces}.")
        if self._cloning:
            return
        if self.algorithm.kl_coeff and self.lora_type is None:
            raise UserError("GiGPO.kl_coeff compares with the model without its adapter, so it needs a `lora_type`.")
        if setup.collects and setup.group_size < 2:
            raise UserError(
                "GiGPO compares whole episodes of one scenario. Set Experiment.train_scenarios_per_epoch, and "
                "Experiment.group_size to 2 or more; or to learn from data, LanguageAgent.objective = 'clone'."
            )

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        self._epoch = epoch
        self._rng = rng

    def gains(self) -> Tensor | None:
        """Returns this epoch's noise: a factor (L, F) on each feed-forward channel. It changes when `learn` ends."""
        return None if self.noise is None else self.noise.gains(self.setup.seed)

    def policy(self, explore: bool, slots: int = 1, seed: int = 0) -> LanguagePolicy:
        gains = self.gains() if explore else None
        temperature = self.temperature if explore else self.eval_temperature
        generator = torch.Generator(self.setup.device).manual_seed(seed)

        def sample(prompts: list[list[int]], greedy: bool) -> Replies:
            with self.network.perturbed(gains), self.setup.autocast():
                return generate(
                    self.network,
                    prompts,
                    self.chat.stops,
                    self.max_response_tokens,
                    temperature,
                    generator=None if greedy else generator,
                    batch_size=self.generation_batch_size,
                    prefill_tokens=self.prefill_tokens,
                    is_complete=self.chat.closes_action if self.stop_at_closing_tag else None,
                )

        return LanguagePolicy(self.chat, sample)

    def learn(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        if self._cloning:
            self.setup.dataset.add(fresh)
        if self._epoch >= self.setup.start_learning_at_epoch and self.setup.updates_per_epoch:
            yield from self._clone(optim) if self._cloning else self._learn_by_gigpo(fresh, optim)

    def _clone(self, optim: Optim) -> Iterator[Metrics]:
        setup = self.setup
        if not setup.dataset.steps():
            return
        turns_per_rank = math.ceil(setup.batch_size * setup.batches_per_update / optim.ranks)
        for _ in range(setup.updates_per_epoch):
            rows = shown_rows(setup.dataset.sample(self._rng, turns_per_rank, ONE_TURN), self.chat)
            yield self._update(rows, self.losses.cloning, None, optim)

    def _learn_by_gigpo(self, fresh: Sequence[Trajectory], optim: Optim) -> Iterator[Metrics]:
        """Learns from one epoch's episodes, under the same noise that they were played with, and then adapts it."""
        if not fresh:
            return
        gains = self.gains()
        all_rows = played_rows(fresh, self.chat, self.algorithm)
        own_rows = all_rows[optim.rank :: optim.ranks]
        # Counted from all rows, so that every rank takes the same number of updates.
        updates_per_pass = math.ceil(len(all_rows) / (self.setup.batch_size * self.setup.batches_per_update))
        batches = []
        for _ in range(self.passes):
            batches += np.array_split(self._rng.permutation(len(own_rows)), updates_per_pass)
        for number, batch in enumerate(batches, 1):
            metrics = self._update([own_rows[i] for i in batch], self.losses.gigpo, gains, optim)
            if number == len(batches):
                metrics |= self._rollout_metrics(all_rows, fresh)
                metrics |= self._adapt_noise(own_rows, gains, optim)
            yield metrics

    def _update(
        self, rows: list[Row], loss_of: Callable[[list[Row]], tuple[Loss, Sums]], gains: Tensor | None, optim: Optim
    ) -> Metrics:
        """Takes one optimiser step, accumulating the gradient over micro-batches.

        The loss is a mean over the tokens of all rows. The other metrics are means over those that had to be read.
        """
        means: Metrics = {}
        needed = rows if self._cloning else self.losses.rows_with_gradient(rows)
        tokens = sum(len(row.response) for row in needed)
        tokens_left_out = sum(len(row.response) for row in rows) - tokens

        def losses() -> Iterator[Loss]:
            for batch in micro_batches(needed, self.micro_batch_size):
                loss, sums = loss_of(batch)
                for name, total in sums.items():
                    means[name] = means.get(name, 0.0) + total / tokens
                yield loss
            if tokens_left_out:
                yield Loss(torch.zeros((), device=self.setup.device), tokens_left_out)

        with self.network.perturbed(gains):
            stepped = optim.step(losses())
        return stepped | means

    def _rollout_metrics(self, rows: list[Row], fresh: Sequence[Trajectory]) -> Metrics:
        columns = {
            "advantage_magnitude": [abs(row.advantage) for row in rows],
            "invalid_replies": ~np.concatenate([episode.extras["valid"] for episode in fresh]),
            "prompt_tokens": [len(row.prompt) for row in rows],
            "response_tokens": [len(row.response) for row in rows],
            "full_prompts": [len(row.prompt) == self.max_prompt_tokens for row in rows],
        }
        return {name: float(np.mean(values)) for name, values in columns.items()}

    def _adapt_noise(self, rows: list[Row], gains: Tensor | None, optim: Optim) -> Metrics:
        """Measures how the loss responds to each channel's gain, and sets the next epoch's noise from that."""
        if self.noise is None or gains is None:
            return {}
        std = self.noise.std  # this epoch's, which the update replaces
        if self.noise.measure_sensitivity:
            sensitivity, squared_norm = self.losses.sensitivity(rows, gains, optim)
        else:
            sensitivity = None
            squared_norm = self.losses.squared_gradient_norm(rows, gains, optim)
        self.noise.update(sensitivity, squared_norm)
        return {"noise_std": std, "squared_gradient_norm": squared_norm}

    def rehearse(self, episode: Trajectory) -> Loss:
        [prompt] = self.chat.prompts(situations(Window(episode, 1, 2), self.chat.prompt.history_length))
        # The response is one stop token, since the made-up action might not fit `max_response_tokens`.
        row = Row(prompt, self.chat.stops[:1], log_probs=np.zeros(1, np.float32), advantage=1.0)
        loss_of = self.losses.cloning if self._cloning else self.losses.gigpo
        return loss_of([row])[0]

    @torch.no_grad()
    def validate(self, split: Split) -> dict[str, float]:
        rng = np.random.default_rng(0)  # the same turns every time
        windows = self.setup.dataset.sample(rng, VALIDATION_BATCHES * self.setup.batch_size, ONE_TURN, split)
        rows = shown_rows(windows, self.chat)
        results = [self.losses.cloning(batch) for batch in micro_batches(rows, self.micro_batch_size)]
        tokens = max(sum(loss.count for loss, _ in results), 1)
        names = ("action_nll", "token_accuracy")
        return {name: sum(float(sums[name]) for _, sums in results) / tokens for name in names}

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # pyright: ignore
        """Returns the weights and the noise's state. A published base model is left out, and loaded by its name."""
        noise = {} if self.noise is None else self.noise.state_dict(prefix=NOISE)
        return {name: value.detach() for name, value in (self.network.weights() | noise).items()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        own = self.state_dict()
        if strict and own.keys() != state_dict.keys():
            raise KeyError(f"The weights differ in {sorted(own.keys() ^ state_dict.keys())}.")
        for name, value in state_dict.items():
            own[name].copy_(value)

    def adapt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Fits an earlier phase's weights to this one, which may add an adapter or noise, or drop the noise."""
        self.network.expect(weights)
        kept = {name: value for name, value in weights.items() if self.noise or not name.startswith(NOISE)}
        absent = tuple(prefix for prefix in (ADAPTER, NOISE) if not any(name.startswith(prefix) for name in weights))
        initial = {name: value for name, value in self.state_dict().items() if name.startswith(absent)}
        return kept | initial

    def progress(self) -> dict[str, Any]:
        """Describes the noise for a person who reads the checkpoint. A resumed run takes its state from the weights."""
        if self.noise is None:
            return {}
        return {"noise": {**asdict(self.noise), "seed": self.setup.seed, "next_std": self.noise.std}}

    def export(self, folder: Path) -> None:
        with without_bars():
            self.network.export(folder, self.chat.tokenizer)
