"""A picture of scans: their points on the stage and, on request, boxes, a scale and range images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sensor_sim.rigid import Floats
from sensor_sim.scene.materials import Table
from sensor_sim.viewer import cameras
from sensor_sim.viewer.clouds import Cloud
from sensor_sim.viewer.colours import BACKGROUND, LOW_TO_HIGH, Ramp, colours_of, quantity_of, ramp_of
from sensor_sim.wire.box_topics import backdrop_classes, class_colours, edges_of, nearest

OVERSAMPLING = 2
INK, FAINT = (225, 228, 235), (92, 100, 118)
LETTERS_ACROSS = 90  # the picture's width over the font's size
MOST_CLASSES = 20  # in the key
KEY_LETTERS = 17  # its width
RINGS = 4
CIRCLE = np.array([(math.cos(angle), math.sin(angle), 0) for angle in np.linspace(0, math.tau, 361)])


class Picture:
    """Lidar points are dots, radar detections are rings, and sensors are triangles. Add to it, and then `finish`."""

    def __init__(self, clouds: Sequence[Cloud], width: int, colour: str = "height", from_above: bool = False) -> None:
        self._clouds, self._size = clouds, np.array([width, max(width * 9 // 16, 1)]) * OVERSAMPLING
        self._camera = (cameras.above if from_above else cameras.behind)(clouds, self._size[0] / self._size[1])
        self._letter = max(width // LETTERS_ACROSS, 9) * OVERSAMPLING
        self._font = ImageFont.load_default(self._letter)
        self._ramps: dict[str, Ramp] = {}  # by their titles
        self._class_ids: set[int] = set()
        self._strips: list[Image.Image] = []
        self._image = self._dots([cloud for cloud in clouds if not cloud.is_radar], colour)
        self._pen = ImageDraw.Draw(self._image)
        radars = [cloud for cloud in clouds if cloud.is_radar]
        for cloud, colours in zip(radars, self._colours(radars, colour), strict=True):
            spots, seen = self._project(cloud.points)
            radius, line = (8, 3) if len(cloud.points) < 200 else (5, 2)
            for (x, y), each in zip(spots.tolist(), colours[seen].tolist(), strict=True):
                self._pen.ellipse((x - radius, y - radius, x + radius, y + radius), outline=tuple(each), width=line)

    def add_boxes(self, boxes: Table) -> None:
        """Draws the boxes near the first sensor, except the backdrop's."""
        boxes = boxes[~np.isin(boxes["class_id"], list(backdrop_classes(boxes)))]
        boxes = nearest(boxes, self._clouds[0].pose[:, 3])
        boxes = boxes[self._project(boxes["center"])[1]]
        for edges, colour in zip(edges_of(boxes), class_colours(boxes["class_id"]).tolist(), strict=True):
            for edge in edges:
                self._line(edge, tuple(colour))
        self._class_ids.update(boxes["class_id"].tolist())

    def add_scale(self, classes: Sequence[str]) -> None:
        """Rings of distance on the ground around the first sensor, and a key to the colours."""
        origin = self._clouds[0].pose[:, 3]
        points = np.vstack([origin, *(cloud.points for cloud in self._clouds)])
        centre = np.array([*origin[:2], np.percentile(points[:, 2], 5)])
        step_m = _round_number(max(np.percentile(np.linalg.norm((points - origin)[:, :2], axis=1), 97), 1) / RINGS)
        for radius_m in step_m * np.arange(1, 2 * RINGS):
            self._line(centre + radius_m * CIRCLE, FAINT)
            spots = self._project(centre + radius_m * CIRCLE)[0]
            is_clear = (spots > (KEY_LETTERS * self._letter, self._letter)) & (spots < self._size - 2 * self._letter)
            spots = spots[is_clear.all(axis=1)]
            if len(spots):
                self._write(self._pen, spots[spots.sum(axis=1).argmax()].tolist(), f"{radius_m:g} m", "mm")
        letter, top = self._letter, self._letter
        for title, ramp in self._ramps.items():
            self._key(self._image, (letter, top), title, ramp)
            top += 3 * letter
        ids = np.array(sorted(self._class_ids)[:MOST_CLASSES], int)
        for row, (number, colour) in enumerate(zip(ids, class_colours(ids).tolist(), strict=True)):
            y = top + row * letter * 5 // 4
            self._pen.rectangle((letter, y, 2 * letter, y + letter), tuple(colour))
            self._write(self._pen, (2.5 * letter, y + letter / 2), classes[number] or "unlabelled", "lm")

    def add_range_image(self, name: str, ranges_m: Floats, span_deg: float) -> None:
        """A strip beneath the picture. `ranges_m` is [rings, columns], with NaN for no return."""
        width, letter, hits = int(self._size[0]), self._letter, ranges_m[np.isfinite(ranges_m)]
        near_m, far_m = np.percentile(hits, [0, 99]) if len(hits) else (0, 1)
        ramp = Ramp("range", "m", LOW_TO_HIGH[::-1], near_m, max(far_m, near_m + 0.1))
        colours = ramp._replace(low=math.log1p(ramp.low), high=math.log1p(ramp.high))(np.log1p(ranges_m))
        pixels = np.where(np.isfinite(ranges_m)[..., None], colours, np.uint8(0))
        height = max(min(len(ranges_m) * width // 512, width // 4), letter) // OVERSAMPLING * OVERSAMPLING
        strip = Image.new("RGB", (width, 4 * letter + height), BACKGROUND)
        strip.paste(Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST), (0, 4 * letter))
        self._key(strip, (letter, letter), f"{name}: range (m, on a log scale) over {span_deg:.0f}°", ramp)
        self._strips.append(strip)

    def finish(self) -> Image.Image:
        for x, y in self._project(np.array([cloud.pose[:, 3] for cloud in self._clouds]))[0].tolist():
            self._pen.polygon([(x, y - 10), (x + 9, y + 7), (x - 9, y + 7)], fill="white")
        return Image.fromarray(np.vstack([self._image, *self._strips])).reduce(OVERSAMPLING)

    def _colours(self, clouds: Sequence[Cloud], colour: str) -> list[np.ndarray]:
        """Clouds of one kind share a ramp."""
        quantities, ramps = [quantity_of(cloud, colour) for cloud in clouds], {}
        for quantity in dict.fromkeys(quantities):
            own = [cloud for cloud, each in zip(clouds, quantities, strict=True) if each == quantity]
            if quantity == "class":
                self._class_ids.update(*(np.unique(cloud.values["class"]).tolist() for cloud in own))
            else:
                ramp = ramps[quantity] = ramp_of(quantity, own)
                self._ramps[f"{'radar: ' * own[0].is_radar}{ramp.name} ({ramp.unit})"] = ramp
        return [colours_of(cloud, each, ramps.get(each)) for cloud, each in zip(clouds, quantities, strict=True)]

    def _dots(self, clouds: Sequence[Cloud], colour: str) -> Image.Image:
        """Where the colour is the height, reflectivity lights it."""
        (width, height), colours = self._size, self._colours(clouds, colour)
        pixels = np.full((height, width, 3), BACKGROUND, np.uint8)
        for index, cloud in enumerate(clouds):
            if colour == "height" and "intensity" in cloud.values:
                percent = cloud.values["intensity"][:, None]
                lit = colours[index] * np.interp(percent, [0, 15], [0.7, 1]) + np.interp(percent, [60, 200], [0, 255])
                colours[index] = lit.clip(0, 255)
        if clouds:
            points = np.concatenate([cloud.points for cloud in clouds])
            spots, seen = self._project(points)
            side = 3 if len(points) > 20_000 else 5
            rows, columns = (spots[:, axis, None, None] + np.mgrid[:side, :side][axis] for axis in (1, 0))
            pixels[rows.clip(max=height - 1), columns.clip(max=width - 1)] = np.concatenate(colours)[seen, None, None]
        return Image.fromarray(pixels)

    def _project(self, points: Floats) -> tuple[np.ndarray, np.ndarray]:
        """The pixels of the points in view, farthest first, and those points' indices."""
        spots, depths = self._camera.project(points, self._size)
        seen = np.flatnonzero(((spots >= 0) & (spots < self._size)).all(axis=1))
        seen = seen[np.argsort(-depths[seen])]
        return spots[seen].astype(int), seen

    def _line(self, points: Floats, colour: tuple[int, ...]) -> None:
        spots = self._camera.project(points, self._size)[0]
        ends = np.hstack([spots[:-1], spots[1:]])
        for segment in ends[(abs(ends) < 10 * self._size[0]).all(axis=1)].tolist():  # none behind or beside the camera
            self._pen.line(segment, colour, OVERSAMPLING)

    def _key(self, image: Image.Image, corner: tuple[int, int], title: str, ramp: Ramp) -> None:
        (x, y), letter, pen = corner, self._letter, ImageDraw.Draw(image)
        self._write(pen, (x, y), title, "lt")
        bar = ramp(np.linspace(ramp.low, ramp.high, 8 * letter))[None].repeat(letter, axis=0)
        image.paste(Image.fromarray(bar), (x + 3 * letter, y + letter * 5 // 4))
        for value, at, anchor in ((ramp.low, 2.7, "rm"), (ramp.high, 11.3, "lm")):
            self._write(pen, (x + at * letter, y + 1.75 * letter), f"{round(value, 1) + 0:.1f}", anchor)

    def _write(self, pen: ImageDraw.ImageDraw, at: Any, text: str, anchor: str) -> None:
        line = " ".join(text.split())
        pen.text(at, line, INK, self._font, anchor, stroke_width=2 * OVERSAMPLING, stroke_fill=BACKGROUND)


def _round_number(value: float) -> float:
    """The nearest of 1, 2 and 5 times a power of ten."""
    choices = 10 ** math.floor(math.log10(value)) * np.array([1, 2, 5, 10])
    return float(choices[abs(np.log(choices / value)).argmin()])
