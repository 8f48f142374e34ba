"""The sensor_sim node, with rviz2 and a recording on request."""

import tempfile
from pathlib import Path

from launch import Action, Event, LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, RegisterEventHandler
from launch.conditions import IfCondition
from launch.event_handlers import OnProcessIO, OnShutdown
from launch.substitutions import LaunchConfiguration, TextSubstitution
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from sensor_sim.files import expand_user
from sensor_sim.ros.launching import stop_on_sigterm

# Each is the node's parameter of the same name. Left empty, it comes from params_file or is the default.
# They are listed again here since launch's Python may lack what the node's settings import.
PARAMETERS = {
    "stage": "The world: USD, SDF, URDF, MJCF, a mesh or a map",
    "robot": "A URDF or xacro file, or the topic robot_description",
    "xacro_arguments": "For the robot or the world, as in 'ur_type:=ur5e name:=arm'",
    "asset_roots": "Where the world's assets are: FOLDER or PREFIX=FOLDER. Give several in params_file",
    "skip_missing_assets": "Run without the geometry that is not found",
    "device": "auto, cpu, cuda or cuda:N",
    "seed": "Seed of all noise",
    "products": "The one product to run; all by default. Give several in params_file",
    "ground_truth": "Add InstanceId and ClassId to native clouds; publish ids and boxes",
    "world_frame": "The tf frame that poses are measured in",
    "frame_prefix": "Put before the frame ids that the node chooses",
    "publish_tf": "Publish the frames that the node owns",
    "publish_true_pose": "Link the tf tree of each followed frame to world_frame",
    "stage_xyz": "The stage's origin in world_frame, in metres, as in '1 2 0'",
    "stage_rpy": "The stage's orientation in world_frame, in radians, as in '0 0 1.57'",
    "joint_states": "The topic that gives the robot's joints where tf does not",
    "clock": "external (follow /clock), internal (publish it), step or wall",
    "real_time_factor": "Speed of the internal clock; 0 is flat out",
    "max_lag": "Seconds behind the clock past which scans are skipped; 0 is never",
    "pose_timeout": "Seconds that a scan waits for its poses",
    "stage_time_offset": "Seconds added to the clock to give stage time",
    "loop": "Repeat the stage's animation",
    "record": "A new folder in which to record a rosbag2",
    "marker_triangles": "The most triangles in the scene's markers; 0 turns them off",
    "rviz_view": "A new file in which to write an rviz2 view of the node's topics",
    "view": "Serve a view of the scene and the scans to a browser",
    "view_address": "Where to serve it: PORT, HOST or HOST:PORT; on loopback by default",
    "weather.fog_visibility_m": "Visibility in fog, in metres",
    "weather.fog_lidar_ratio_sr": "The fog's extinction over its backscatter",
    "weather.rain_mm_h": "The rate of rainfall",
    "weather.snow_mm_h": "The rate of snowfall, as water",
    "weather.wetness": "How wet the ground is, from 0 to 1",
}


def start(context: LaunchContext) -> list[Action]:
    given = context.launch_configurations
    values = {name: given[name] for name in PARAMETERS if given[name]}
    view = None
    if IfCondition(LaunchConfiguration("rviz")).evaluate(context):
        folder = tempfile.TemporaryDirectory(prefix="sensor_sim_")
        view = expand_user(values.setdefault("rviz_view", str(Path(folder.name, "sensor_sim.rviz"))))

    # As text, so that launch does not read a path as YAML. The node converts numbers itself.
    parameters = {name: ParameterValue(TextSubstitution(text=text), value_type=str) for name, text in values.items()}
    files = [str(expand_user(given["params_file"]))] if given["params_file"] else []
    node = Node(
        package="sensor_sim",
        executable="sensor_sim_node",
        namespace=given["namespace"] or None,
        # Not in `parameters`, where a missing file is passed over with a warning.
        arguments=[word for file in files for word in ("--ros-args", "--params-file", file)],
        parameters=[parameters] if parameters else None,
        output="screen",
    )
    stop_on_sigterm(node)
    if view is None:
        return [node]
    cleanup = OnShutdown(on_shutdown=lambda *_: folder.cleanup())
    return [open_rviz(node, view, use_sim_time=given["clock"] != "wall"), RegisterEventHandler(cleanup), node]


def open_rviz(node: Node, view: Path, use_sim_time: bool) -> Action:
    """Only the node knows the stage's topics, so it writes the view. rviz2 starts on the log line that follows."""
    parameters = [{"use_sim_time": use_sim_time}]
    pending = [Node(package="rviz2", executable="rviz2", arguments=["-d", str(view)], parameters=parameters)]

    def on_output(_: Event) -> Action | None:
        return pending.pop() if pending and view.exists() else None

    return RegisterEventHandler(OnProcessIO(target_action=node, on_stdout=on_output, on_stderr=on_output))


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription(
        [
            *(DeclareLaunchArgument(name, default_value="", description=text) for name, text in PARAMETERS.items()),
            DeclareLaunchArgument("params_file", default_value="", description="A parameter file, such as a rig"),
            DeclareLaunchArgument("namespace", default_value="", description="Of the node and its topics"),
            DeclareLaunchArgument("rviz", default_value="false", description="Open rviz2 on the stage's sensors"),
            OpaqueFunction(function=start),
        ]
    )
