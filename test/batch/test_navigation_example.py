"""The example environment, as Gymnasium uses it."""

import numpy as np
import pytest

gymnasium = pytest.importorskip("gymnasium")

from examples.lidar_navigation import LidarNavigation, steer  # noqa: E402


def arrivals(device, policy):
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(LidarNavigation(48, device))
    observations, _ = envs.reset(seed=0)
    outcomes = []
    for _ in range(250):
        observations, _, terminated, truncated, infos = envs.step(policy(observations))
        assert envs.observation_space.contains(observations)
        outcomes += infos["arrived"][terminated | truncated].tolist()
    assert len(outcomes) == envs.episode_count >= 40
    return np.mean(outcomes)


def test_robots_that_use_their_lidar_reach_their_goals_and_blind_ones_crash(device):
    def blind(observations):
        return steer(np.column_stack([np.full_like(observations[:, :-2], 8), observations[:, -2:]]))

    assert arrivals(device, steer) > 0.9
    assert arrivals(device, blind) < 0.6


def test_a_seed_gives_the_same_episodes(device):
    envs = LidarNavigation(8, device)
    first, other, again = (envs.reset(seed=seed)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
