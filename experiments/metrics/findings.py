"""Says in plain words what went wrong in a run, and what to try. Each finding follows from logged metrics."""

import math
from collections.abc import Iterator

from ..storage.dev_episodes import ENDINGS
from .panels import SUCCESS
from .run_log import PhaseLog, RunLog
from .tracking import MetricsRecord

RETURN = "dev/mean_return"


def findings(run: RunLog) -> list[str]:
    """A few sentences for each thing that went wrong, causes before their effects. The run need not have finished."""
    found = list(_no_reward(run))
    for check in (_no_update, _other_rewards, _copycat, _under_data, _high_critic, _collapse):
        found += [text for phase in run.phases if phase.having(RETURN) for text in check(run, phase)]
    return found


def _no_reward(run: RunLog) -> Iterator[str]:
    returns = {value for group in ("dev", "train") for value in run.values(f"{group}/mean_return")}
    varies = len(returns) != 1 or any(run.values("dev/std_return") + run.values("train/std_return"))
    succeeds = any(value for name in SUCCESS for value in run.values(f"dev/{name}"))
    if varies or succeeds or min(returns) > 0 or not any(run.values("updates")):
        return
    (level,) = returns
    advice = "Give --data with episodes that reach the goal, shape the reward, or start from an easier task."
    if run.data_return is not None and run.data_return > level:
        advice = "The data has some. Pretrain for longer, and check that the environment pays as the data does."
    yield f"No reward was ever seen: every episode returned {level:.4g}. {advice}"


def _no_update(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    warmup = max((value for key, value in phase.settings.items() if key.endswith(".warmup_env_steps")), default=0)
    is_meant_to_learn = phase.settings.get("Experiment.train_batches_per_epoch") and phase.gained("env_steps")
    if phase.has_ended and is_meant_to_learn and not phase.gained("updates"):
        yield (
            f"'{phase.name}' made no update in its {phase.gained('env_steps'):,} steps, so its scores are those of its "
            f"incoming weights. Give it more steps, or lower Agent.warmup_env_steps, which is {warmup:,}."
        )


def _other_rewards(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    for record in phase.having("versus_data/reward")[-1:]:
        names = ("reward", "data_reward", "reward_error", "data_reward_error")
        paid, stated, error, usual_error = (record[f"versus_data/{name}"] for name in names)
        if error > 3 * usual_error and abs(paid - stated) > max(usual_error, 0.2 * abs(paid), 0.2 * abs(stated)):
            yield (
                f"The data holds rewards that the environment does not pay: in '{phase.name}', steps that are alike "
                f"get {stated:.3g} in the data and {paid:.3g} in the environment. Check the environment's version and "
                "wrappers, and whether the data's rewards were scaled, shifted or stored a step late."
            )


def _is_far_below(run: RunLog, record: MetricsRecord, level: float) -> bool:
    """Whether that evaluation is under the level by more than chance, and under halfway to it from no training."""
    unscripted = (each[RETURN] for phase in run.phases if not phase.is_scripted for each in phase.having(RETURN))
    untrained = next(unscripted)
    span = abs(level) if run.has_init or untrained >= level else level - untrained
    noise = (record.get("dev/std_return") or 0) / math.sqrt(record.get("dev/episodes", 1))
    return level - record[RETURN] > max(span / 2, 2 * noise, abs(level) / 10)


def _only_pretrains(phase: PhaseLog) -> bool:
    return phase.has_ended and bool(phase.gained("updates")) and not phase.gained("env_steps")


def _copycat(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    for record in phase.having("versus_data/action_change")[-1:] if _only_pretrains(phase) else ():
        own, theirs = record["versus_data/action_change"], record["versus_data/data_action_change"]
        if own < theirs / 10 and (run.data_return is None or record[RETURN] < run.data_return):
            yield (
                f"The clone of '{phase.name}' only repeats its last action: on dev its actions change "
                f"{own / theirs:.0%} as much as the data's. Hide the last action from it (FFTstepEncoder.hide_rl2s = "
                "True), and check that the observations hold what the demonstrator saw."
            )


def _under_data(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    best = max(phase.having(RETURN), key=lambda record: record[RETURN])
    if _only_pretrains(phase) and run.data_return is not None and _is_far_below(run, best, run.data_return):
        yield (
            f"Pretraining stayed under its data: '{phase.name}' returned at best {best[RETURN]:.4g} on dev, and the "
            f"data's episodes {run.data_return:.4g}. Raise {phase.name}/Experiment.epochs, and check that the data's "
            "observations and actions are in the environment's order and units."
        )


def _high_critic(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    scale = max(map(abs, run.values("critic/return")), default=0) or abs(run.data_return or 0)
    for record in phase.having("critic/value")[-1:] if scale and phase.gained("updates") else ():
        value, real = record["critic/value"], record["critic/return"]
        if value - real - _past_time_limit(phase, record.get("dev/mean_length", 0)) > 2 * scale:
            yield (
                f"The critic is far above the real returns: in '{phase.name}' it expects {value:.4g} where dev "
                f"episodes got {real:.4g}, both discounted. Lower Experiment.learning_rate or the discount, or give "
                "it more varied data."
            )


def _past_time_limit(phase: PhaseLog, length: float) -> float:
    """The most that a right value can count after the end of an episode which was cut off."""
    if all(row["ending"] == ENDINGS[0] for row in phase.episodes["episodes"]) or phase.episodes["highest_reward"] <= 0:
        return 0.0
    gamma = max((value for key, value in phase.settings.items() if key.endswith(".gamma")), default=1)
    return phase.episodes["highest_reward"] * gamma**length / (1 - gamma) if gamma < 1 else math.inf


def _collapse(run: RunLog, phase: PhaseLog) -> Iterator[str]:
    start, *later = phase.having(RETURN)
    is_switch = (run.has_init or start["updates"]) and phase.gained("env_steps") and not phase.is_scripted
    low = [record[RETURN] for record in later if _is_far_below(run, record, start[RETURN])] if is_switch else []
    # A dip that the policy has come out of is usual after the switch.
    if low and 2 * len(low) >= len(later) and _is_far_below(run, later[-1], start[RETURN]):
        yield (
            f"The policy collapsed after the switch to '{phase.name}': it came with a dev return of "
            f"{start[RETURN]:.4g}, and was far below that in {len(low)} of {len(later)} evaluations, down to "
            f"{min(low):.4g}. Lower {phase.name}/Experiment.learning_rate, and keep the offline data in its batches."
        )
