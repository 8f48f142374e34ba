# docker build -t sensor_sim .
# docker run --rm --gpus all --network host --ipc host -v sensor_sim:/root/.cache/sensor_sim sensor_sim
ARG ROS_DISTRO=jazzy
FROM ros:${ROS_DISTRO}-ros-base

# No driver is visible during a build, so it cannot be detected. `none` gives a smaller image for the CPU alone.
ARG SENSOR_SIM_CUDA=cuda12
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility PIP_NO_CACHE_DIR=1
WORKDIR /workspace

COPY package.xml src/sensor_sim/
RUN apt-get update \
    && rosdep update --rosdistro "$ROS_DISTRO" \
    && rosdep install -y --from-paths src --ignore-src \
    && rm -rf /var/lib/apt/lists/*

COPY . src/sensor_sim
RUN . "/opt/ros/$ROS_DISTRO/setup.sh" \
    && colcon build --cmake-args -DCMAKE_BUILD_TYPE=Release \
    && rm -rf build log

# launch shuts down in order only on this one.
STOPSIGNAL SIGINT
ENTRYPOINT ["bash", "-c", "source /workspace/install/setup.bash && exec \"$@\"", "--"]
CMD ["ros2", "launch", "sensor_sim", "demo.launch.py"]
