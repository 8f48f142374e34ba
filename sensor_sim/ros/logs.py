"""Python's log as a node's log."""

import logging

from rclpy.impl.rcutils_logger import RcutilsLogger

from sensor_sim.rig.parameters import spelled


class RosHandler(logging.Handler):
    """Sends Python's log records to a node's logger, and so to the console, the log file and /rosout."""

    def __init__(self, ros_logger: RcutilsLogger) -> None:
        super().__init__()
        self._ros_logger = ros_logger

    def emit(self, record: logging.LogRecord) -> None:
        text = spelled(self.format(record))
        # rclpy ties each call site to one severity.
        if record.levelno >= logging.ERROR:
            self._ros_logger.error(text)
        elif record.levelno >= logging.WARNING:
            self._ros_logger.warning(text)
        else:
            self._ros_logger.info(text)
