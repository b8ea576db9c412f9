"""The settings of the off-policy agent. Gin binds them under the name `Agent`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from torch import nn

from ...data.markers import Resumable
from ...data.ranges import Count, Fraction, NonNegative, Positive, PositiveInt, Rate
from ..learner import Setup
from .exploration import EpsilonGreedy
from .heads.actors import Actor, BaseActor
from .heads.critics import BaseCritics, NCritics
from .objectives.amago import AmagoObjective
from .objectives.cloning_weight import CloningSchedule
from .objectives.filters import Filter, binary_filter


@dataclass(eq=False)
class AgentSettings:
    """The defaults are AMAGO's, which suit millions of steps. New fields go last, since callers may count on order."""

    setup: Setup
    num_critics: PositiveInt = 4
    """The size of the ensemble of critics."""
    num_critics_td: PositiveInt = 2
    """How many critics are drawn, with replacement, for each TD target."""
    online_coeff: NonNegative = 1.0
    """The weight of the actor loss that raises the critics' value of the actor's own actions."""
    offline_coeff: NonNegative = 0.1
    """The weight of the actor loss that clones stored actions. `cloning_schedule_type` may change it over time."""
    gamma: Fraction = 0.999
    """The discount of the policy that acts."""
    reward_multiplier: Positive = 10.0
    """Scales rewards for learning. It has no effect under `PopArtLayer.scale_free` with normalised advantages."""
    tau: Rate = 0.003
    """How far the target networks move towards the trained ones in each update."""
    fake_filter: bool = False
    """Clones every stored action with weight 1. With `online_coeff` 0 that is plain cloning, with no critics."""
    fbc_filter_func: Filter = binary_filter
    """Turns advantages into the weights with which stored actions are cloned."""
    popart: bool = True
    """Whether the critics learn normalised returns."""
    use_target_actor: bool = True
    """Whether the TD target takes its next action from the target actor or from the trained one."""
    use_multigamma: bool = True
    """Also learns the discounts in `Multigammas`, as an auxiliary task."""
    n_step: PositiveInt = 1
    """How many rewards a TD target sums before it bootstraps."""
    critic_loss_weight: NonNegative | None = None
    """The weight of the term 'critic_loss'. None takes the Experiment's."""
    num_actions_for_value_in_critic_loss: PositiveInt = 1
    """How many sampled actions estimate the next state's value."""
    num_actions_for_value_in_actor_loss: PositiveInt = 1
    """How many sampled actions estimate the policy's value."""
    exploration_type: Callable[[], EpsilonGreedy] | None = EpsilonGreedy
    """The noise on the actions that collect training data."""
    normalize_advantages: bool = False
    """Gives the filter advantages in PopArt's units, in place of the critics' raw outputs."""
    average_rate: Rate | None = None
    """If set, the policy that is scored is a moving average of the weights, which follows at this rate."""
    multigamma_weight: NonNegative = 1.0
    """The weight of each extra discount's losses, where `gamma`'s have 1."""
    target_reduction: Literal["auto", "min", "mean"] = "auto"
    """How the drawn critics are combined in a TD target. 'auto' is 'min' if `online_coeff` > 0, else 'mean'."""
    online_ramp_updates: Count = 0
    """Raises `online_coeff` from 0 over this many updates."""
    warmup_env_steps: Count = 0
    """How many fresh steps a phase collects before its first update."""
    actor_type: Callable[..., BaseActor] = Actor
    """The policy head."""
    critic_type: Callable[..., BaseCritics] = NCritics
    """The ensemble of critics."""
    objective_type: Callable[..., nn.Module] = AmagoObjective
    """The `Objective` that turns a batch into named loss terms."""
    auxiliary_losses: Sequence[Callable[..., nn.Module]] = ()
    """More `Objective`s, whose terms are added to the main one's."""
    learning_rate_factors: dict[str, Positive] | None = None
    """Multiplies the learning rate of the named parts, as in {'actor': 0.3}."""
    heads_see_observations: bool = False
    """Gives the actor and the critics the normalised vector observations, beside the trajectory encoder's output."""
    heads_see_changes: bool = False
    """Also gives them each entry's normalised change since the step before, if the trajectory encoder has memory.
    They stay hidden if the data's actions are so smooth that a clone would learn to repeat its last one."""
    fourier_features: dict[str, list[Positive]] | None = None
    """Also gives them the sine and cosine of these keys' entries, at these frequencies in radians per standard
    deviation, as in {'position': [2, 4]}. A key that is no vector of floats gets none."""
    actor_trains_encoders: bool = True
    """Whether the gradient of the actor's losses reaches the encoders."""
    actor_update_interval: PositiveInt = 1
    """The actor learns in one of this many updates, and the critics in all."""
    standardize_advantages: bool = False
    """Divides advantages by their root mean square in the batch, so that the filter needs no scale."""
    cloning_schedule_type: Callable[[], CloningSchedule] | None = None
    """Changes the cloning weight during a phase, from `offline_coeff` at its start."""
    entropy_coeff: NonNegative = 0.0
    """The first weight of an entropy bonus for the actor. The weight is then tuned to reach the target entropy."""
    target_entropy: float = -0.5
    """For a Box: the entropy to keep in each dimension, in nats, with actions scaled to [-1, 1]."""
    target_entropy_share: Fraction = 0.3
    """For choices and bits: the entropy to keep, as a share of that of a uniform choice among the legal actions."""
    explore_with_average: bool = True
    """Whether the moving average also collects the training data. Otherwise the current weights do."""
    random_start_steps: Count = 0
    """With neither data nor loaded weights to start from, the first this many steps take uniform random actions."""
    fixed_shape_batches: bool = False
    """Pads windows to `max_seq_len`, if that is at most 64. Such batches are quicker to draw, and can be compiled."""
    compile: Resumable[bool] = False
    """Runs the loss as one graph through `torch.compile`. It needs `fixed_shape_batches`."""
    compile_after_updates: Resumable[Count] = 0
    """How many updates of a phase run eagerly first, so that a short run never waits for the compiler."""
