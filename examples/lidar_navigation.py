"""A vectorised Gymnasium environment in which each robot finds its way to a goal by lidar, among crates of its own.

Run it to watch a simple controller drive 1,024 robots: `python examples/lidar_navigation.py`. It needs Gymnasium.
"""

import argparse
import time
from typing import Any, ClassVar

import numpy as np
import trimesh
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

import sensor_sim

STEP_S, EPISODE_STEPS = 0.1, 400
HALF_ROOM_M, CRATES, CRATE_M = 6.0, 8, 0.8
ROBOT_RADIUS_M, GOAL_RADIUS_M = 0.2, 0.4
TOP_SPEEDS = np.array([1.0, 2.0])  # forward in m/s, and turning in rad/s
BEARINGS_RAD, FAR_M = np.linspace(-np.pi, np.pi, 64, endpoint=False), 8.0


def box(*size_m: float) -> tuple[np.ndarray, np.ndarray]:
    mesh = trimesh.creation.box(size_m)
    return mesh.vertices, mesh.faces


def poses(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions and quaternions from rows of x, y and yaw."""
    x, y, yaw = places.reshape(-1, 3).T
    return np.column_stack([x, y, 0 * x]), np.column_stack([0 * x, 0 * x, np.sin(yaw / 2), np.cos(yaw / 2)])


class LidarNavigation(VectorEnv):
    """An observation is the ranges, then the goal's distance and bearing. An action is the two speeds, from -1 to 1."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs: int = 1024, device: str = "auto") -> None:
        self.num_envs = num_envs
        low, high = [*np.zeros(len(BEARINGS_RAD)), 0, -np.pi], [*np.full(len(BEARINGS_RAD), FAR_M), np.inf, np.pi]
        self.single_observation_space = Box(np.float32(low), np.float32(high))
        self.single_action_space = Box(-1, 1, (2,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        # Every environment is a world. They share the room, and each has its own crates.
        self.sim, worlds = sensor_sim.Simulator(None, device), np.arange(num_envs)
        self.sim.add_bodies(box(2 * HALF_ROOM_M, 2 * HALF_ROOM_M, 3)).set_poses([[0, 0, 0]])
        self.crates = self.sim.add_bodies(box(CRATE_M, CRATE_M, 1), num_envs * CRATES, worlds.repeat(CRATES))
        fan = np.column_stack([np.cos(BEARINGS_RAD), np.sin(BEARINGS_RAD), 0 * BEARINGS_RAD])
        self.lidars = self.sim.add_sensors(sensor_sim.Rays(fan, far_m=FAR_M), num_envs, worlds)

        self.robots, self.goals = np.zeros((num_envs, 3)), np.zeros((num_envs, 2))
        self.crate_places = np.zeros((num_envs, CRATES, 3))
        self.steps, self.done = np.zeros(num_envs, int), np.ones(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.done = np.ones(self.num_envs, bool)
        return self.step(np.zeros((self.num_envs, 2)))[0], {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        before_m = np.linalg.norm(self.goals - self.robots[:, :2], axis=1)
        forward_m, turn_rad = (np.clip(actions, -1, 1) * TOP_SPEEDS * STEP_S).T
        yaw = self.robots[:, 2] + turn_rad
        self.robots += np.column_stack([forward_m * np.cos(yaw), forward_m * np.sin(yaw), turn_rad])
        self.steps += 1
        fresh = self.done
        if fresh.any():
            self._start_episodes(fresh)

        self.lidars.set_poses(*poses(self.robots), jump=fresh)
        self.sim.step(STEP_S)
        ranges_m = np.minimum(self.lidars.ranges, FAR_M)

        to_goal = (self.goals - self.robots[:, :2]) @ (1, 1j) * np.exp(-1j * self.robots[:, 2])
        arrived, crashed = abs(to_goal) < GOAL_RADIUS_M, ranges_m.min(axis=1) < ROBOT_RADIUS_M
        rewards = np.where(fresh, 0, before_m - abs(to_goal) + 10 * arrived - 10 * crashed)
        terminated, truncated = arrived | crashed, self.steps >= EPISODE_STEPS
        self.done = terminated | truncated
        observations = np.column_stack([ranges_m, abs(to_goal), np.angle(to_goal)]).astype(np.float32)
        return observations, rewards, terminated, truncated, {"arrived": arrived, "_arrived": self.done}

    def _start_episodes(self, which: np.ndarray) -> None:
        """A robot starts by one wall and its goal is by the opposite one, with the crates between them."""
        count, uniform, edge_m = which.sum(), self.np_random.uniform, HALF_ROOM_M - 1
        self.robots[which] = uniform((-edge_m, -edge_m, -np.pi), (-edge_m, edge_m, np.pi), (count, 3))
        self.goals[which] = uniform((edge_m, -edge_m), (edge_m, edge_m), (count, 2))
        self.crate_places[which] = uniform(
            (1.5 - edge_m, -edge_m, 0), (edge_m - 1.5, edge_m, np.pi), (count, CRATES, 3)
        )
        self.steps[which] = 0
        self.crates.set_poses(*poses(self.crate_places), jump=True)


def steer(observations: np.ndarray) -> np.ndarray:
    """Head for the goal along a beam that has a free lane around it, and turn no more than that takes."""
    ranges_m, goal_m, goal_rad = observations[:, :-2], observations[:, -2:-1], observations[:, -1:]
    free_m = np.minimum(ranges_m, np.minimum(goal_m, 1.2))
    for shift in range(-12, 13):
        beside_m, angle_rad = np.roll(ranges_m, shift, axis=1), shift * 2 * np.pi / len(BEARINGS_RAD)
        in_lane = beside_m * abs(np.sin(angle_rad)) < ROBOT_RADIUS_M + 0.1
        free_m = np.where(in_lane, np.minimum(free_m, beside_m * np.cos(angle_rad)), free_m)
    scores = np.cos(BEARINGS_RAD - goal_rad) + np.cos(BEARINGS_RAD) + 3 * free_m
    heading_rad = BEARINGS_RAD[scores.argmax(axis=1)]
    return np.column_stack([np.maximum(np.cos(heading_rad), 0) ** 8, np.clip(3 * heading_rad, -1, 1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()

    envs = LidarNavigation(arguments.envs, arguments.device)
    observations, _ = envs.reset(seed=0)
    episodes = arrivals = 0
    start_s = time.perf_counter()
    for _ in range(arguments.steps):
        observations, _, terminated, truncated, infos = envs.step(steer(observations))
        episodes, arrivals = episodes + (terminated | truncated).sum(), arrivals + infos["arrived"].sum()
    steps_per_s = arguments.envs * arguments.steps / (time.perf_counter() - start_s)
    print(f"{arrivals} of {episodes} episodes reached the goal, at {steps_per_s:,.0f} steps a second")


if __name__ == "__main__":
    main()
