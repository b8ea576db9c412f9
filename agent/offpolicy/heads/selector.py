"""Chooses, among several proposals and their edits, the action that the lowest critic values most."""

import numpy as np
import torch
from torch import Generator, Tensor, nn

from ...distributions import choose, drawn_by
from ...popart import PopArtLayer
from .actors import BaseActor
from .choosing import Choice, Chooser
from .critics import BaseCritics
from .editor import Editor

TARGET_PROPOSALS = 2  # more would seek out the critics' errors
GREEDY_SPREAD = 0.5  # of the clone's noise. The first greedy proposal has none.
GREEDY_PERIOD = 61  # steps, after which a greedy policy's noise repeats. It is prime, so that chunks use all of it.


class Selector(Chooser):
    """A greedy policy proposes with noise that depends on the step's index alone, and takes each edit's mode.

    Until a reward has been seen the critics know nothing, and the first proposal is taken.
    """

    def __init__(
        self,
        actor: BaseActor,
        editor: Editor | None,
        critics: BaseCritics,
        value_norm: PopArtLayer,
        width: int,
        proposals: int,
    ) -> None:
        super().__init__(actor)
        self.editor = editor
        self.critics = critics
        self.value_norm = value_norm
        self.proposals = proposals
        # numpy keeps this generator's stream fixed, so a stored policy acts alike under every version.
        noise = np.random.RandomState(0).standard_normal((GREEDY_PERIOD, proposals, width + 1))
        self.greedy_noise = nn.Buffer(torch.tensor(noise, dtype=torch.float32), persistent=False)
        self.greedy_spread = nn.Buffer(GREEDY_SPREAD * (torch.arange(proposals) > 0)[:, None], persistent=False)

    def forward(self, state: Tensor, illegal: Tensor | None, time: Tensor, noise: Generator | None = None) -> Choice:
        prepared = self.critics.prepare(state)
        clone = self.actor(state, illegal)
        if self.critics.tabular and clone.probabilities is not None:
            probabilities = self._best_of(clone.probabilities, self.critics, prepared, self.proposals)[:, 0]
            scores = probabilities if noise is None else choose(probabilities, noise)
            chosen = scores.argmax(-1, keepdim=True) == torch.arange(scores.shape[-1], device=scores.device)
            return Choice(chosen.float(), probabilities, self.critics.raw(prepared).amin(0)[:, 0])

        if noise is None:
            proposals = clone.from_noise(self.greedy_noise[time % GREEDY_PERIOD], self.greedy_spread)
        else:
            proposals = clone.from_noise(self._noise(state, self.proposals, noise))
        candidates = self._with_edits(state, proposals, noise is None, noise)
        values = self.critics.of_candidates(prepared, candidates)
        best = self._best(values)[:, None, None].expand(-1, 1, candidates.shape[2])
        return Choice(candidates.gather(1, best)[:, 0], None, values.amin(0))

    def value(self, state: Tensor, illegal: Tensor | None, critics: BaseCritics, samples: int) -> Tensor:
        prepared = critics.prepare(state)
        clone = self.actor(state, illegal)
        count = min(TARGET_PROPOSALS, self.proposals)
        if critics.tabular and clone.probabilities is not None:
            return critics.expected(prepared, self._best_of(clone.probabilities, critics, prepared, count))

        def one_sample() -> Tensor:
            candidates = self._with_edits(state, clone.from_noise(self._noise(state, count)), greedy=False)
            values = critics.of_candidates(prepared, candidates)
            return values.gather(2, self._best(values)[None, :, None].expand(len(values), -1, 1))

        return torch.stack([one_sample() for _ in range(samples)]).mean(0)

    def _noise(self, state: Tensor, count: int, generator: Generator | None = None) -> Tensor:
        return torch.randn(len(state), count, self.greedy_noise.shape[2], device=state.device, **drawn_by(generator))

    def _with_edits(self, state: Tensor, proposals: Tensor, greedy: bool, generator: Generator | None = None) -> Tensor:
        """(M, K, A) -> (M, 2K, A), or the proposals alone without an editor."""
        if self.editor is None:
            return proposals
        edits = self.editor(state, proposals)
        edited = self.editor.apply_to(proposals, edits.mode() if greedy else edits.sample(generator))
        return torch.cat([proposals, edited], 1)

    def _best(self, values: Tensor) -> Tensor:
        """(C, M, K) -> the index (M,) of the best candidate."""
        return values.amin(0).argmax(-1) * self.value_norm.has_seen_rewards

    def _best_of(self, probabilities: Tensor, critics: BaseCritics, prepared: Tensor, count: int) -> Tensor:
        """For a discrete choice, the chance (M, 1, A) that each action is the best of `count` draws from the clone.

        That is the chance that no draw is better, less the chance that all are worse.
        """
        order = critics.raw(prepared).amin(0).argsort(-1)
        ranked = probabilities.gather(-1, order)
        no_better = ranked.cumsum(-1)
        best = (no_better**count - (no_better - ranked).clamp(min=0) ** count).clamp(min=0) * (ranked > 0)
        best = torch.zeros_like(best).scatter(-1, order, best)
        return torch.where(self.value_norm.has_seen_rewards, best, probabilities)
