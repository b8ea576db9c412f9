"""MetaDrive as a gymnasium environment whose `info` holds the step's cost and the episode's outcome so far."""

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

OBSERVATIONS = gym.spaces.Box(0.0, 1.0, (259,), np.float32)
ACTIONS = gym.spaces.Box(-1.0, 1.0, (2,), np.float32)
SCRIPTS = ("expert", "idm")
LIDAR_RANGE = 50.0  # metres
EDGE_MARGIN = 2.5  # metres. The middle of an outer lane is 1.75 from the edge
PREVIOUS_ACTION = slice(4, 7)  # in the observation: the wheels' angle, and the last steering and throttle
# MetaDrive's own 'crash' flag also covers the sidewalk. That counts as off-road here, and must not be charged twice.
COLLISIONS = ("crash_vehicle", "crash_object", "crash_building", "crash_human")


def clearance(ego: Any, others: Iterable[Any]) -> float:
    """The distance from the ego car's centre to the nearest other vehicle's outline, up to the lidar's range."""
    nearest = LIDAR_RANGE
    x, y = ego.position[:2]
    for other in others:
        position = other.position
        dx, dy = x - position[0], y - position[1]
        if math.hypot(dx, dy) - other.LENGTH < nearest:  # otherwise no part of it can be nearer
            cos, sin = other.heading
            along = abs(dx * cos + dy * sin)  # in the other vehicle's frame
            across = abs(dy * cos - dx * sin)
            nearest = min(nearest, math.hypot(max(along - other.LENGTH / 2, 0), max(across - other.WIDTH / 2, 0)))
    return nearest


def events_of(info: dict[str, Any], distance: float) -> Events:
    """A step's events, from MetaDrive's `info`. Arriving does not count as off-road, although the road ends there."""
    offroad = (info["out_of_road"] or info["crash_sidewalk"]) and not info["arrive_dest"]
    return Events(any(info[name] for name in COLLISIONS), bool(offroad), distance)


def edge_nearness(ego: Any, margin: float) -> float:
    """0 while the car's centre is `margin` metres or more inside its side of the road, and rising to 1 at an edge."""
    distance = min(ego.dist_to_left_side, ego.dist_to_right_side)
    return min(max(1 - distance / margin, 0.0), 1.0) ** 2


class Driving(gym.Env):
    """One car in traffic. A reset's seed picks the map and the traffic. With a `script`, actions are ignored."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = OBSERVATIONS
    action_space = ACTIONS
    render_mode = "rgb_array"

    def __init__(
        self,
        seeds: range,
        settings: dict[str, Any],
        cost: Callable[[Events, Events], float],
        script: str | None = None,
        hide_previous_action: bool = False,
        edge_penalty: float = 0.0,
        edge_margin: float = EDGE_MARGIN,
    ) -> None:
        self.seeds = seeds
        self.cost = cost
        self.script = script
        self.hide_previous_action = hide_previous_action
        self.edge_penalty = edge_penalty
        self.edge_margin = edge_margin
        self.so_far = Events()  # the worst of this episode's steps
        self.expert = simulator.Expert() if script == "expert" else None
        self._sensed = np.zeros(0)  # MetaDrive's last observation, with any entries that only the expert sees
        settings = settings | {"start_seed": seeds.start, "num_scenarios": len(seeds)}
        if self.expert:
            settings["vehicle_config"] = self.expert.SENSORS | settings.get("vehicle_config", {})
        self.sim = simulator.start(settings, script == "idm")

    def _observe(self, sensed: np.ndarray) -> np.ndarray:
        """Keeps MetaDrive's observation for the expert, and returns the part that a learner sees."""
        self._sensed = sensed
        observation = np.delete(sensed, self.expert.VEHICLES) if self.expert else sensed.copy()
        if self.hide_previous_action:
            observation[PREVIOUS_ACTION] = 0
        return observation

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
        if not np.isfinite(action).all():  # MetaDrive would accept it without complaint
            raise UserError(f"The action {action} is not finite.")
        action = np.clip(action, -1, 1).astype(np.float32)
        observation, reward, terminated, truncated, sim_info = sim.step(action)
        truncated = truncated and not terminated
        reward -= self.edge_penalty * edge_nearness(sim.agent, self.edge_margin)

        traffic = sim.engine.traffic_manager.spawned_objects.values()
        events = events_of(sim_info, clearance(sim.agent, traffic))
        cost = self.cost(events, self.so_far)
        self.so_far = self.so_far.worst(events)
        info = {COST: cost, "success": bool(sim_info["arrive_dest"]), "timeout": truncated, **self.so_far._asdict()}
        info["route"] = min(max(float(sim_info["route_completion"]), 0.0), 1.0)
        if self.script:
            taken = sim_info["action"] if self.script == "idm" else action  # IDM drives inside the simulator
            info[SCRIPTED_ACTION] = np.clip(taken, -1, 1).astype(np.float32)
        return self._observe(observation), float(reward), terminated, truncated, info

    def render(self) -> Any:
        return self.sim.render(mode="topdown", window=False, screen_size=(480, 480), film_size=(3000, 3000))

    def close(self) -> None:
        self.sim.close()
