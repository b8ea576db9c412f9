"""MetaDrive as a gymnasium environment that reports a cost and the outcome so far."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from ...data import UserError
from ...data.trajectory import COST
from ..safety.costs import Events
from ..wrappers import SCRIPTED_ACTION
from . import simulator

OBSERVATIONS, ACTIONS = gym.spaces.Box(0.0, 1.0, (259,), np.float32), gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
SCRIPTS = ("expert", "idm")
LIDAR_RANGE = 50.0  # metres
# Not MetaDrive's 'crash', which includes the sidewalk: that is off-road, and is charged once.
COLLISIONS = ("crash_vehicle", "crash_object", "crash_building", "crash_human")


def clearance(ego: Any, others: Iterable[Any]) -> float:
    """From the car's centre to the nearest outline, as its lidar would measure it."""
    nearest, (x, y) = LIDAR_RANGE, ego.position[:2]
    for other in others:
        there = other.position
        dx, dy = x - there[0], y - there[1]
        if math.hypot(dx, dy) - other.LENGTH < nearest:
            cos, sin = other.heading
            along, across = abs(dx * cos + dy * sin), abs(dy * cos - dx * sin)
            nearest = min(nearest, math.hypot(max(along - other.LENGTH / 2, 0), max(across - other.WIDTH / 2, 0)))
    return nearest


def events_of(info: dict[str, Any], distance: float) -> Events:
    """Arriving is not leaving the road, although the road ends there."""
    offroad = (info["out_of_road"] or info["crash_sidewalk"]) and not info["arrive_dest"]
    return Events(any(info[name] for name in COLLISIONS), bool(offroad), distance)


class Driving(gym.Env):
    """The seed of a reset is the scenario: its map and its traffic. With a `script`, actions are ignored."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space, render_mode = OBSERVATIONS, ACTIONS, "rgb_array"

    def __init__(
        self, seeds: range, settings: dict[str, Any], cost: Callable[[Events, Events], float], script: str | None = None
    ) -> None:
        self.seeds, self.cost, self.script, self.so_far = seeds, cost, script, Events()
        self.expert, self._sensed = simulator.Expert() if script == "expert" else None, np.zeros(0)
        settings = settings | {"start_seed": seeds.start, "num_scenarios": len(seeds)}
        if self.expert:
            settings["vehicle_config"] = self.expert.SENSORS | settings.get("vehicle_config", {})
        self.sim = simulator.start(settings, script == "idm")

    def _observe(self, sensed: np.ndarray) -> np.ndarray:
        self._sensed = sensed
        return np.delete(sensed, self.expert.VEHICLES) if self.expert else sensed

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=None if seed is None else int(seed))
        scenario = self.seeds[self.np_random.integers(len(self.seeds))] if seed is None else int(seed)
        if scenario not in self.seeds:
            raise UserError(f"The scenario {scenario} is not among {self.seeds.start} to {self.seeds.stop - 1}.")
        self.so_far = Events()
        sensed = self.sim.reset(seed=scenario)[0]
        simulator.lighten_traffic(self.sim)
        return self._observe(sensed), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        sim = self.sim
        if self.expert:
            action = self.expert(self._sensed)
        if not np.isfinite(action).all():  # MetaDrive would drive on
            raise UserError(f"The action {action} is not finite.")
        action = np.clip(action, -1, 1).astype(np.float32)
        observation, reward, terminated, truncated, raw = sim.step(action)
        now = events_of(raw, clearance(sim.agent, sim.engine.traffic_manager.spawned_objects.values()))
        cost, self.so_far = self.cost(now, self.so_far), self.so_far.worst(now)
        truncated = truncated and not terminated
        info = {COST: cost, "success": bool(raw["arrive_dest"]), "timeout": truncated, **self.so_far._asdict()}
        info["route"] = min(max(float(raw["route_completion"]), 0.0), 1.0)
        if self.script:
            info[SCRIPTED_ACTION] = np.clip(raw["action"] if self.script == "idm" else action, -1, 1).astype(np.float32)
        return self._observe(observation), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.sim.render(mode="topdown", window=False, screen_size=(480, 480), film_size=(3000, 3000))

    def close(self) -> None:
        self.sim.close()
