# A rig for a robot that another simulator moves. Copy it and change the names; docs/rig.md lists every setting.
#   ros2 launch sensor_sim sensor_sim.launch.py stage:=world.usda params_file:=robot.yaml
/**:
  ros__parameters:
    # robot: robot_description  # or a URDF or xacro file, so that the robot's own links cast shadows
    follow:
      base_link:
        topic: ground_truth  # nav_msgs/Odometry or geometry_msgs/PoseStamped, in the stage's coordinates

    velodyne:
      model: velodyne_vlp16  # `sensor-sim presets` lists these; a USD asset or a calibration file works too
      parent: base_link
      xyz: [0.0, 0.0, 0.6]
      topic: velodyne_points

    laser:
      model: sick_tim781
      parent: base_link
      xyz: [0.25, 0.0, 0.2]
      layout: laser_scan
      topic: scan
