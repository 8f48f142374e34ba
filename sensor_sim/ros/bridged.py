"""The topics of declared sensors that another node publishes too, as ros_gz_bridge does for Gazebo's own."""

import logging

from pxr import Usd

from sensor_sim.errors import listed
from sensor_sim.rig.swaps import is_declared
from sensor_sim.runner.logs import Throttle
from sensor_sim.sensors.model import Modality
from sensor_sim.wire import Wire
from sensor_sim.wire.messages import Topic

logger = logging.getLogger(__name__)

ALSO_BRIDGED = "%s has another publisher. If that is Gazebo's own sensor, take the topic out of ros_gz_bridge"


class Bridged:
    """A camera's topic is left to the other node, as our pictures must not be mixed among Gazebo's."""

    def __init__(self, wire: Wire, stage: Usd.Stage) -> None:
        self._wire, self._stage, self._throttle = wire, stage, Throttle(logger)
        self._logged: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        """Finds the declared cameras' topics again, after sensors have come or gone."""
        cameras = (each for each in self._wire.outputs if each.modality == Modality.CAMERA)
        self._camera_topics = {
            each.topic for each in cameras if is_declared(self._stage.GetPrimAtPath(each.sensor_path))
        }

    def is_left_to_other(self, topic: Topic) -> bool:
        return topic in self._camera_topics and self._wire.count_publishers(topic) > 1

    def log(self, follows_gazebo: bool) -> None:
        left = {topic.name for topic in self._camera_topics if self.is_left_to_other(topic)}
        if fresh := left - self._logged:
            logger.warning("another node publishes %s, so we do not for as long as it does", listed(sorted(fresh)))
        self._logged = left
        for topic in (each.topic for each in self._wire.outputs if follows_gazebo):
            if topic not in self._camera_topics and self._wire.count_publishers(topic) > 1:
                self._throttle.warn(ALSO_BRIDGED, topic.name, about=topic.name)
