"""The one table of panels, from which the wandb dashboard, the report's figures and the docs are made."""

from typing import NamedTuple

BY_ENV_STEPS = ("train", "recent", "scenarios")  # groups of metrics that only a phase which collects has
SUCCESS = ("mean_success", "mean_is_success")  # from the two keys of `info` that environments use for it
FILMS = {"best": "films/best", "worst": "films/worst"}  # which dev episode -> its name in wandb


def axis_of(metric: str) -> str:
    """What a metric is plotted against in wandb."""
    return "env_steps" if metric.partition("/")[0] in BY_ENV_STEPS else "updates"


class Panel(NamedTuple):
    section: str
    title: str
    metrics: tuple[str, ...]  # a run shows those that it logs
    look_for: str

    @property
    def x(self) -> str:
        return axis_of(self.metrics[0])


PANELS = (
    Panel("Score", "Dev return", ("dev/mean_return",), "a dip where a phase begins"),
    Panel("Score", "Dev success", tuple(f"dev/{name}" for name in SUCCESS), "a return that rises without it"),
    Panel("Score", "Training return", ("recent/mean_return",), "a gap to dev, which exploration costs"),
    Panel("Score", "Episode length", ("recent/mean_length",), "early ends, or none"),
    Panel("Training", "Policy loss", ("learn/actor_loss", "learn/policy_loss"), "spikes"),
    Panel("Training", "Cloning loss", ("learn/action_nll",), "a fall while pretraining"),
    Panel("Training", "Entropy", ("learn/entropy",), "an early collapse"),
    Panel("Training", "Step size", ("learn/kl", "learn/clip_fraction"), "too large a learning rate"),
    Panel("Training", "Gradient", ("learn/grad_norm",), "spikes"),
    Panel("Training", "Skipped updates", ("learn/skipped_updates",), "anything but 0"),
    Panel("Training", "Buffer", ("data/buffer_steps",), "a plateau, once old steps are dropped"),
    Panel("Critic", "Value and return", ("critic/value", "critic/return"), "a growing gap"),
    Panel("Critic", "Critic loss", ("learn/critic_loss", "learn/value_loss"), "growth without end"),
    Panel("Time", "Seconds", ("seconds/collect", "seconds/learn", "seconds/evaluate"), "what to speed up"),
)
SECTIONS = tuple(dict.fromkeys(panel.section for panel in PANELS))


def markdown() -> str:
    """The table as the docs show it."""
    rows = [("section", "panel", "x", "y", "look for"), ("---",) * 5]
    for panel in PANELS:
        metrics = ", ".join(f"`{name}`" for name in panel.metrics)
        rows.append((panel.section, panel.title, f"`{panel.x}`", metrics, panel.look_for))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
