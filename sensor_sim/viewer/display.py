"""What the browser shows, as a Rerun recording: clouds, boxes, images and ranges, and the views that hold them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import rerun as rr
import rerun.blueprint as rrb
from numpy.typing import NDArray

from sensor_sim import rigid
from sensor_sim.rigid import Floats
from sensor_sim.runner.runner import UNIX_TIME_NS
from sensor_sim.scene.materials import Table
from sensor_sim.viewer import decode
from sensor_sim.viewer.clouds import Cloud, Poses
from sensor_sim.viewer.colours import BACKGROUND, Colours, Ramp, colours_of, quantity_of, ramp_of
from sensor_sim.wire.box_topics import backdrop_classes, class_colours, nearest
from sensor_sim.wire.images import IMAGE
from sensor_sim.wire.messages import typestore

SHOWN_TYPES = (*decode.POINT_TYPES, IMAGE)
MOST_POINTS = 200_000  # of one cloud
MOST_PANELS = 4  # images or plots side by side; more go into tabs
FAR_M = 10_000  # Rerun holds float32, so a run that starts farther out is moved to the origin
ROW_BYTES = 1000  # what Rerun adds to each thing that is logged
RANGES, RANGE_COLOUR = "plots/range_m", (255, 200, 60)
SONAR, RADAR, OTHER, LIDAR = range(4)  # the ranks of sensors, as guides for the camera


class Display:
    """Set the time, and then show things. Positions are on the stage."""

    def __init__(self, recording: rr.RecordingStream, colour: str = "height") -> None:
        self.colour = colour
        self.origin: Floats | None = None  # of the first thing that moved the camera
        self.eye = np.zeros(3)  # where the sensor that the camera follows is
        self.sent_bytes = 0  # roughly
        self._recording = recording
        self._ramps: dict[tuple[str, str], Ramp] = {}
        self._followed, self._rank = "", -1
        self._reach_m = 0.0  # how far that sensor usually sees
        self._panels: dict[str, Any] = {}  # Rerun's class of view, by entity
        self._layout: object = None
        self._box_entities: set[str] = set()

    def set_time(self, time_ns: int) -> None:
        if time_ns >= UNIX_TIME_NS:
            self._recording.set_time("time", timestamp=np.datetime64(time_ns, "ns"))
        else:
            self._recording.set_time("time", duration=np.timedelta64(time_ns, "ns"))

    def log(self, entity: str, *things: Any, size_bytes: int = 0, static: bool = False) -> None:
        self.sent_bytes += size_bytes + ROW_BYTES
        self._recording.log(entity.strip("/").split("/"), *things, static=static)

    def local(self, positions: Floats) -> NDArray[np.float32]:
        """Positions on the stage as Rerun has them."""
        if self.origin is None and len(positions):
            first = np.nan_to_num(positions.reshape(-1, 3)[0])
            self.origin = first.round(-3) if abs(first).max() > FAR_M else np.zeros(3)
        return (positions - (0 if self.origin is None else self.origin)).astype(np.float32)

    def cloud(self, name: str, cloud: Cloud) -> None:
        rank = RADAR if cloud.is_radar else LIDAR if "intensity" in cloud.values else OTHER
        self._follow(name, cloud.pose, cloud.points[::16], rank)
        quantity, ramp = quantity_of(cloud, self.colour), None
        if quantity != "class":
            ramp = self._ramps.get((name, quantity)) or ramp_of(quantity, [cloud])
            if len(cloud.points):  # so that a colour keeps its meaning
                self._ramps[name, quantity] = ramp
        radius = 4.0 if cloud.is_radar else 1.0 if len(cloud.points) > 20_000 else 1.5
        colours = rgba(colours_of(cloud, quantity, ramp))
        points = rr.Points3D(self.local(cloud.points), colors=colours, radii=rr.Radius.ui_points(radius))
        self.log(f"sensors/{name.strip('/')}", points, size_bytes=16 * len(cloud.points))

    def boxes(self, boxes: Table, classes: Sequence[str]) -> None:
        """Each class is an entity, which can be switched off. Those of the backdrop start off."""
        backdrop, boxes, entities = backdrop_classes(boxes), nearest(boxes, self.eye), set()
        for number in np.unique(boxes["class_id"]).tolist():
            own, large = boxes[boxes["class_id"] == number], number in backdrop
            label = classes[number] if number < len(classes) else f"class {number}"
            entities.add(entity := f"boxes/{'backdrop/' * large}{label.replace('/', ' ') or 'unlabelled'}")
            shapes = rr.Boxes3D(
                centers=self.local(own["center"]),
                sizes=own["size"],
                quaternions=rigid.quaternions(own["rotation"]),
                colors=rgba(class_colours(own["class_id"][:1])),
                labels=[f"{label} {each}" for each in own["instance_id"].tolist()],
                show_labels=False,
                fill_mode="majorwireframe",
            )
            self.log(entity, shapes, size_bytes=60 * len(own))
        for entity in self._box_entities - entities:
            self.log(entity, rr.Clear(recursive=False))
        self._box_entities = entities

    def message(
        self, name: str, type_name: str, data: bytes, poses: Poses, is_radar: bool = False, is_deskewed: bool = False
    ) -> None:
        """Shows a message of one of `SHOWN_TYPES`, given its frame's poses."""
        if type_name == IMAGE:
            self._image(name, typestore().deserialize_cdr(data, type_name))
        else:
            cloud = decode.cloud_of(type_name, data, poses, MOST_POINTS, is_radar, is_deskewed)
            (self._range if type_name == decode.RANGE else self.cloud)(name, cloud)

    def arrange(self) -> None:
        """Lays out the views, if there is something new to hold."""
        if self._layout == (layout := (self._followed, self._reach_m, len(self._panels))):
            return
        self._layout, reach_m = layout, self._reach_m or 10.0
        shared = {
            "contents": ["/scene/**", "/sensors/**", "/boxes/**"],
            "background": BACKGROUND,
            "line_grid": False,
            "overrides": {"/boxes/backdrop": rrb.EntityBehavior(visible=False)},
        }
        views = [rrb.Spatial3DView(name="World", origin="/", **shared)]
        if self._followed:
            behind, ahead = reach_m * np.array([[-1.3, -0.5, 1.0], [0.4, 0, 0]])
            eye = rrb.EyeControls3D(position=behind, look_target=ahead, eye_up=(0, 0, 1))
            views.insert(0, rrb.Spatial3DView(name="Following", origin="/follower", eye_controls=eye, **shared))
        root = rrb.Tabs(*views, active_tab=0)
        entities = sorted(self._panels, key=lambda entity: entity.endswith("_id"))  # labels go behind the pictures
        if panels := [self._panels[entity](name=entity.partition("/")[2], origin=entity) for entity in entities]:
            columns = [panels[first::MOST_PANELS] for first in range(min(len(panels), MOST_PANELS))]
            side = rrb.Vertical(*(rrb.Tabs(*each) if len(each) > 1 else each[0] for each in columns))
            root = rrb.Horizontal(root, side, column_shares=[5, 2])
        around = rrb.SelectionPanel(state="collapsed"), rrb.TimePanel(state="collapsed", timeline="time")
        self.log("/", rr.ViewCoordinates.RIGHT_HAND_Z_UP, static=True)
        self._recording.send_blueprint(rrb.Blueprint(root, *around, auto_views=False))

    def _follow(self, name: str, pose: Floats, points: Floats, rank: int) -> None:
        """The camera follows the first sensor of the best rank that sees anything, and stays level."""
        if rank > self._rank and len(points) and np.isfinite(pose).all():
            self._followed, self._rank = name, rank
            self._reach_m = max(float(np.percentile(np.linalg.norm(points - pose[:, 3], axis=1), 75)), 1.0)
        if name == self._followed and np.isfinite(pose).all():
            x, y, _ = pose[:, 2 if pose[2, 1] < -0.7 else 0]  # an optical frame has y down, and looks along z
            self.eye, heading = pose[:, 3], rigid.from_xyz_rpy((0, 0, 0), (0, 0, np.arctan2(y, x)))
            self.log("follower", rr.Transform3D(translation=self.local(self.eye), mat3x3=heading[:, :3]))

    def _image(self, name: str, message: Any) -> None:
        pixels, entity = decode.pixels_of(message), f"images/{name.strip('/')}"
        if pixels.dtype.kind == "i":  # ids
            image = rr.Image(class_colours(pixels.ravel()).reshape(*pixels.shape, 3))
        elif "depth" in name.split("/") and pixels.ndim == 2:  # by REP 118: millimetres as integers, or else metres
            image = rr.DepthImage(np.nan_to_num(pixels, posinf=0, neginf=0), meter=1000 if pixels.itemsize == 2 else 1)
        elif pixels.dtype.kind == "f":  # such as a range-Doppler map, which needs a scale of colours too
            image = rr.DepthImage(np.nan_to_num(pixels, posinf=0, neginf=0))
        else:
            image = rr.Image(pixels)
        self.log(entity, image, size_bytes=pixels.nbytes)
        self._panels[entity] = rrb.Spatial2DView

    def _range(self, name: str, arc: Cloud) -> None:
        """A fan as wide as the beam, out to the echo."""
        origin = arc.pose[:, 3]
        self._follow(name, arc.pose, arc.points, SONAR)
        fans = [self.local(np.vstack([origin, arc.points, origin]))] if len(arc.points) else []
        self.log(f"sensors/{name.strip('/')}", rr.LineStrips3D(fans, colors=RANGE_COLOUR))
        range_m = np.linalg.norm(arc.points[0] - origin) if fans else np.nan
        self.log(f"{RANGES}/{name.removesuffix('/range').strip('/')}", rr.Scalars(range_m))  # its end names the line
        self._panels[RANGES] = rrb.TimeSeriesView


def rgba(colours: Colours, alpha: int = 255) -> NDArray[np.uint32]:
    """Colours as the words that Rerun stores, which it takes without a copy."""
    red, green, blue = colours.T.astype(np.uint32)
    return red << 24 | green << 16 | blue << 8 | np.uint32(alpha)
