"""The settings of the off-policy agent that an objective can read. Gin binds them under the name `Agent`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ...data.markers import Resumable
from ...data.ranges import Count, Fraction, NonNegative, Positive, PositiveInt, Rate
from ..learner import Setup
from .exploration import EpsilonGreedy
from .heads.actors import Actor, BaseActor
from .heads.critics import BaseCritics, NCritics
from .objectives.cloning_weight import CloningSchedule
from .objectives.filters import Filter, binary_filter


@dataclass(eq=False)
class AgentSettings:
    """The defaults are AMAGO's, which suit millions of steps."""

    setup: Setup

    # The heads

    actor_type: Callable[..., BaseActor] = Actor
    """The policy head."""
    critic_type: Callable[..., BaseCritics] = NCritics
    """The ensemble of critics."""
    num_critics: PositiveInt = 4
    """The size of that ensemble."""
    chunk_length: PositiveInt = 1
    """For a Box: an action is this many steps, played open loop. A TD target sums their rewards, whatever `n_step`."""
    heads_see_observations: bool = False
    """Gives the actor and the critics the normalised vector observations, beside the trajectory encoder's output."""
    heads_see_changes: bool = False
    """Also gives them each entry's normalised change since the step before, if the trajectory encoder has memory.
    They stay hidden if the data's actions are so smooth that a clone would learn to repeat its last one."""
    fourier_features: dict[str, list[Positive]] | None = None
    """Also gives them the sine and cosine of these keys' entries, at these frequencies in radians per standard
    deviation, as in {'position': [2, 4]}. A key that is no vector of floats gets none."""

    # TD targets

    gamma: Fraction = 0.999
    """The discount of the policy that acts."""
    use_multigamma: bool = True
    """Also learns the discounts in `Multigammas`, as an auxiliary task."""
    n_step: PositiveInt = 1
    """How many rewards a TD target sums before it bootstraps."""
    reward_multiplier: Positive = 10.0
    """Scales rewards for learning. PopArt undoes that, unless it is off or `PopArtLayer.init_nu` is bound."""
    popart: bool = True
    """Whether the critics learn normalised returns."""
    tau: Rate = 0.003
    """How far the target networks move towards the trained ones in each update."""
    use_target_actor: bool = True
    """Whether the TD target takes its next action from the target actor or from the trained one."""
    num_critics_td: PositiveInt = 2
    """How many distinct critics are drawn for each TD target."""
    target_reduction: Literal["auto", "min", "mean"] = "auto"
    """How the drawn critics are combined in a TD target. 'auto' is 'min' if `online_coeff` > 0, else 'mean'."""
    num_actions_for_value_in_critic_loss: PositiveInt = 1
    """How many sampled actions estimate the next state's value."""

    # The actor's loss in AMAGO's objective

    online_coeff: NonNegative = 1.0
    """The weight of the actor loss that raises the critics' value of the actor's own actions."""
    offline_coeff: NonNegative = 0.1
    """The weight of the actor loss that clones stored actions."""
    cloning_schedule_type: Callable[[], CloningSchedule] | None = None
    """Changes the cloning weight during a phase, from `offline_coeff` at its start."""
    fake_filter: bool = False
    """Clones every stored action with weight 1. With `online_coeff` 0 that is plain cloning, with no critics."""
    fbc_filter_func: Filter = binary_filter
    """Turns advantages into the weights with which stored actions are cloned."""
    standardize_advantages: bool = False
    """Divides advantages by their root mean square in the batch, so that the filter needs no scale."""
    num_actions_for_value_in_actor_loss: PositiveInt = 1
    """How many sampled actions estimate the policy's value."""
    entropy_coeff: NonNegative = 0.0
    """The first weight of an entropy bonus for the actor. The weight is then tuned to reach the target entropy."""
    target_entropy: float = -0.5
    """For a Box: the entropy to keep in each dimension, in nats, with actions scaled to [-1, 1]."""
    target_entropy_share: Fraction = 0.3
    """For choices and bits: the entropy to keep, as a share of that of a uniform choice among the legal actions."""

    # Updates

    actor_trains_encoders: bool = True
    """Whether the gradient of the actor's losses reaches the encoders."""
    actor_update_interval: PositiveInt = 1
    """The actor learns in one of this many updates, and the critics in all."""
    learning_rate_factors: dict[str, Positive] | None = None
    """Multiplies the learning rate of the named parts, as in {'actor': 0.3}."""
    average_rate: Rate | None = None
    """If set, the policy that is scored is a moving average of the weights, which follows at this rate."""
    compile: Resumable[bool | None] = None
    """Whether an update runs as one compiled graph. With None it does in a phase that is long enough to gain."""

    # Collection

    exploration_type: Callable[[], EpsilonGreedy] | None = EpsilonGreedy
    """The noise on the actions that collect training data."""
    warmup_env_steps: Count = 0
    """How many fresh steps a phase collects before its first update."""
    random_start_steps: Count = 0
    """With neither data nor loaded weights to start from, the first this many steps take uniform random actions."""
