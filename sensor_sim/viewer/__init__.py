"""Scans to look at: a picture for `preview`, and a view in the browser of a run or a bag.

Both draw `clouds` in the same `colours`. The browser's view is a `display` on Rerun, which `server` serves, and which
`live` or `playback` fills. Rerun is an extra, so `display` and what uses it are imported only once it is found.
"""

from importlib.util import find_spec

from sensor_sim.errors import install_line

RERUN = "rerun-sdk>=0.47,<0.48"


def why_no_rerun() -> str:
    """A message that says how to install Rerun; empty if it is installed."""
    return "" if find_spec("rerun") else f"the view in a browser needs Rerun: {install_line(RERUN)}"
