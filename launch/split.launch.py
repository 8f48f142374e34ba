"""One stage's sensors, spread over the nodes `first` and `second` on one /clock. By default, the demo street's."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from sensor_sim.demo import STREET
from sensor_sim.ros.launching import stop_on_sigterm

PARAMETERS = Path(__file__).parents[1] / "config/split.yaml"


def generate_launch_description() -> LaunchDescription:
    parameters = [
        LaunchConfiguration("params_file"),
        {"stage": ParameterValue(LaunchConfiguration("stage"), value_type=str)},
    ]
    nodes = [
        Node(package="sensor_sim", executable="sensor_sim_node", name=name, parameters=parameters, output="screen")
        for name in ("first", "second")
    ]
    for node in nodes:
        stop_on_sigterm(node)
    return LaunchDescription(
        [
            DeclareLaunchArgument("stage", default_value=str(STREET), description="The USD stage"),
            DeclareLaunchArgument("params_file", default_value=str(PARAMETERS), description="Each node's `products`"),
            *nodes,
        ]
    )
