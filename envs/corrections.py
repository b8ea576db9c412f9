"""Reads from `info` that a person took over, under the names of HIL-SERL and of gym-hil and LeRobot."""

from typing import Any

from ..data import UserError

ACTION = "intervene_action"  # HIL-SERL gives it only in a step that was corrected
FLAG = "is_intervention"  # the others give this in every step, with the action under one of the names below
FLAGGED_ACTIONS = ("teleop_action", "action_intervention")
KEYS = {ACTION, FLAG, *FLAGGED_ACTIONS}


def correction_in(info: dict[str, Any]) -> Any:
    """The action that a person took in place of the policy's, or None."""
    if KEYS.isdisjoint(info) or not info.get(FLAG, ACTION in info):
        return None
    action = next((info[key] for key in (ACTION, *FLAGGED_ACTIONS) if info.get(key) is not None), None)
    if action is None and FLAG in info:
        raise UserError(f"info['{FLAG}'] is true, so info['{FLAGGED_ACTIONS[0]}'] must hold the action that was taken.")
    on_host = getattr(action, "cpu", None)  # of a tensor
    return on_host().numpy() if on_host else action
