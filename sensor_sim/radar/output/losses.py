"""Tells the user, once, when a radar's scans overflow."""

import logging

import numpy as np

from sensor_sim.compute import Backend, Stream
from sensor_sim.radar.arguments import CROWDED, KEPT, LOST, MAX_DETECTIONS, TALLIES
from sensor_sim.radar.scene_arguments import MAX_TARGETS

logger = logging.getLogger(__name__)


class Losses:
    """Kernels raise the tallies in `worst`. Nothing waits for a GPU's, so a warning may come a scan late."""

    def __init__(self, name: str, backend: Backend) -> None:
        self.worst = backend.zeros(TALLIES, np.int32)
        self._name, self._on_host = name, backend.pinned(TALLIES, np.int32)
        self._on_host.fill(0)
        self._warned: set[int] = set()

    def report(self, stream: Stream) -> None:
        """Warn of what earlier scans lost. Call it once a scan is queued on `stream`."""
        stream.download(self.worst, self._on_host)
        name, kept = self._name, self._on_host[KEPT]
        if kept > MAX_DETECTIONS and KEPT not in self._warned:
            self._warned.add(KEPT)
            message = "%s found %d detections in a scan; only the strongest %d are kept"
            logger.warning(message, name, kept, MAX_DETECTIONS)
        if self._on_host[LOST] and LOST not in self._warned:
            self._warned.add(LOST)
            logger.error("%s lost echoes: they fill too many cells of its cube. Make its resolution coarser", name)
        if self._on_host[CROWDED] and CROWDED not in self._warned:
            self._warned.add(CROWDED)
            logger.error("%s sees more than %d small targets, and may miss the rest. Merge them", name, MAX_TARGETS)
