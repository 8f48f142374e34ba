"""Log lines that a long run must not repeat."""

import logging
import math
import time

REPEAT_S = 10.0


class Throttle:
    """Gives each warning at once, and then no more often than every `REPEAT_S`, whatever its values."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger
        self._logged_s: dict[tuple[str, str], float] = {}

    def warn(self, message: str, *values: object, about: str = "") -> None:
        if time.monotonic() - self._logged_s.get((message, about), -math.inf) >= REPEAT_S:
            self._logged_s[message, about] = time.monotonic()
            self._logger.warning(message, *values)
