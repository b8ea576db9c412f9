"""A timestep encoder for Pokémon's match-up observation, which describes each of the nine actions apart."""

import gin
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..data import Spaces, UserError
from ..data.pokemon.actions import ACTIONS
from ..data.pokemon.matchups import BATTLE_FEATURES, MOVE_FEATURES, SHAPES, TEAM_FEATURES
from ..data.ranges import PositiveInt
from .tstep import TstepEncoder


class RowEncoder(nn.Module):
    """Encodes each move, or each Pokémon of the bench, with shared weights and in the light of the situation."""

    def __init__(self, d_row: int, d_model: int, d_output: int) -> None:
        super().__init__()
        self.row = nn.Linear(d_row, d_model)
        self.situation = nn.Linear(d_model, d_model)
        self.output = nn.Linear(d_model, d_output)

    def forward(self, rows: Tensor, situation: Tensor) -> Tensor:
        """rows: (N, slots, d_row); situation: (N, D) -> (N, slots, d_output), with zeros for an empty slot."""
        hidden = F.leaky_relu(self.row(rows) + self.situation(situation)[:, None])
        return self.output(hidden) * rows[..., :1]


@gin.configurable
class MatchupTstepEncoder(TstepEncoder):
    """Outputs `features_per_action` numbers for each action, and then `d_model` for the turn as a whole.

    Swapping two moves, or two Pokémon of the bench, swaps their features and changes nothing else. It reads neither
    Metamon's keys nor the previous action and reward.
    """

    def __init__(self, spaces: Spaces, d_model: PositiveInt = 64, features_per_action: PositiveInt = 32) -> None:
        super().__init__()
        if any(spaces.shapes.get(key) != shape for key, shape in SHAPES.items()):
            raise UserError(
                f"MatchupTstepEncoder reads the keys {list(SHAPES)} of live Pokémon battles, but this task has "
                f"{list(spaces.shapes)}. Bind ShowdownTask.observation = 'matchups', or another encoder."
            )
        self.features_per_action = features_per_action
        self.d_output = ACTIONS * features_per_action + d_model
        self.observation_keys = list(SHAPES)
        d_move, d_pokemon, d_battle = (SHAPES[key][-1] for key in (MOVE_FEATURES, TEAM_FEATURES, BATTLE_FEATURES))
        self.situation = nn.Linear(d_pokemon + d_battle, d_model)
        self.moves = RowEncoder(d_move, d_model, features_per_action)
        self.bench = RowEncoder(d_pokemon, d_model, features_per_action)
        self.summary = nn.Linear(d_model + 3 * features_per_action, d_model)

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        team = observations[TEAM_FEATURES]
        situation = F.leaky_relu(self.situation(torch.cat([team[:, 0], observations[BATTLE_FEATURES]], 1)))
        moves = self.moves(observations[MOVE_FEATURES], situation)
        bench = self.bench(team[:, 1:], situation)
        pooled = [situation, moves.max(1).values, bench.max(1).values, bench.mean(1)]
        summary = F.leaky_relu(self.summary(torch.cat(pooled, 1)))
        return torch.cat([moves.flatten(1), bench.flatten(1), summary], 1)
