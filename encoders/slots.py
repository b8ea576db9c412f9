"""A turn encoder for Pokémon battles that is cheap enough for a CPU."""

import gin
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import Spaces, UserError
from ..data.pokemon import observation as layout
from ..data.pokemon.state import BENCH, MOVES
from ..data.pokemon.vocabulary import UNKNOWN
from ..data.ranges import PositiveInt
from .metamon import symlog, turn_layout
from .tstep import TstepEncoder

SPREAD = 3.0  # the numbers that matter differ by tenths


class Slots(nn.Module):
    """Rates each of several alternatives with the same weights, in the situation and against each other."""

    def __init__(self, d_numbers: int, d_model: int, d_slot: int) -> None:
        super().__init__()
        self.numbers, self.gate = nn.Linear(d_numbers, d_model), nn.Linear(2 * d_model, d_model)
        self.embed, self.situation = nn.Linear(2 * d_model, d_model), nn.Linear(d_model, d_model)
        self.compare, self.best = nn.Linear(d_model, d_model), nn.Linear(d_model, d_model)
        self.output = nn.Linear(d_model, d_slot)

    def forward(self, words: Tensor, numbers: Tensor, both: Tensor, situation: Tensor) -> tuple[Tensor, Tensor]:
        """words: (N, slots, D); numbers: (N, slots, d_numbers); both active Pokémon: (N, 2 D); situation: (N, D).

        Returns the ratings (N, slots * d_slot), and what the slots offer at best (N, D).
        """
        x = words + self.numbers(numbers)
        # Type match-ups are products of what a slot holds and who is in the field.
        x = self.embed(torch.cat([x, x * self.gate(both)[:, None]], 2)) + self.situation(situation)[:, None]
        x = F.leaky_relu(x)
        best = x.max(1).values
        x = x + F.leaky_relu(self.compare(x) + self.best(best)[:, None])
        return self.output(x).flatten(1), best


@gin.configurable
class SlotTstepEncoder(TstepEncoder):
    """Sums the words of each Pokémon and move, and gives `d_slot` features to each of the nine actions.

    All moves share their weights, and so does the bench, so what is learnt about one slot holds for the others.
    """

    def __init__(self, spaces: Spaces, d_model: PositiveInt = 64, d_slot: PositiveInt = 8) -> None:
        super().__init__()
        n_known, *counts = turn_layout(spaces, self)
        if counts != [layout.WORD_COUNT, layout.NUMBER_COUNT]:
            raise UserError(f"SlotTstepEncoder needs Metamon's observation, not {spaces.observation_space}.")
        self.d_output = (MOVES + BENCH) * d_slot + d_model
        self.table = nn.EmbeddingBag(n_known + 1, d_model, mode="sum")
        nn.init.normal_(self.table.weight, std=0.2)
        bags = [layout.OWN_WORDS, layout.OPPONENT_WORDS, layout.FIELD_WORDS, *layout.MOVE_WORDS, *layout.BENCH_WORDS]
        self.places = nn.Buffer(torch.tensor([place for bag in bags for place in bag]), persistent=False)
        self.starts = nn.Buffer(torch.tensor([0, *map(len, bags[:-1])]).cumsum(0), persistent=False)
        self.stats = nn.Linear(15, d_model)
        self.situation = nn.Linear(3 * d_model + 1 + BENCH + spaces.rl2_width, d_model)
        self.moves, self.bench = Slots(3, d_model, d_slot), Slots(1, d_model, d_slot)
        self.summary = nn.Linear(3 * d_model, d_model)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        rows, tokens = len(rl2), observations[layout.TOKENS][:, self.places].long() - UNKNOWN
        starts = self.starts + len(self.places) * torch.arange(rows, device=rl2.device)[:, None]
        bags = self.table(tokens.flatten(), starts.flatten()).unflatten(0, (rows, -1))
        active, field, moves, bench = bags.split([2, 1, MOVES, BENCH], 1)
        numbers = SPREAD * observations[layout.NUMBERS].clamp(min=-0.5)  # or padding would dwarf the real values
        left, own, power, health, opponent = numbers.split([1, 15, 3 * MOVES, BENCH, 15], 1)
        both = (active + self.stats(torch.stack([own, opponent], 1))).flatten(1)
        ranked = health.sort(1).values
        situation = F.leaky_relu(self.situation(torch.cat([both, field[:, 0], left, ranked, symlog(rl2)], 1)))
        move_ratings, best_move = self.moves(moves, power.unflatten(1, (MOVES, 3)), both, situation)
        bench_ratings, best_switch = self.bench(bench, health[..., None], both, situation)
        summary = F.leaky_relu(self.summary(torch.cat([situation, best_move, best_switch], 1)))
        return torch.cat([move_ratings, bench_ratings, summary], 1)
