"""A stage's private copies of its files.

USD keeps one layer for each file in a process, shares it between stages, and maps binary files into memory. So a plain
stage sees stale contents and other stages' edits, and dies if a file shrinks. Here each file is read from a snapshot,
under an identifier with a file format argument of the stage's own, and the arcs between files are pointed at those.
"""

import math
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pxr import Ar, Sdf, Tf, Usd, UsdUtils, Vt

from sensor_sim.errors import SensorSimError

_OWNER = "sensorSim"  # the file format argument
_SUFFIX = re.compile(rf":SDF_FORMAT_ARGS:{_OWNER}=\w+")
_FRAME = re.compile(r"(#+)(?:\.(#+))?")  # in a template of value clips

# Takes an asset that USD cannot find and the folder of the file that names it. It gives a layer to use in its place.
Relocate = Callable[[str, Path], str | None]


def open_private_stage(path: str, relocate: Relocate | None) -> Usd.Stage:
    """A stage of the files as they are now. It never reads or writes them again."""
    layers = _PrivateLayers(path, relocate)
    with layers.reading():
        root = layers.open(Ar.GetResolver().CreateIdentifier(path))
    stage = Usd.Stage.Open(root, layers.context, Usd.Stage.LoadAll)
    layers.listen(stage)
    stage.private_layers = layers  # they live as long as it does, used or not
    return stage


def usd_path(path: Path) -> str:
    """A path as USD takes it in any locale: absolute, with its bytes read as UTF-8."""
    try:
        return os.fsencode(path.absolute()).decode()
    except UnicodeDecodeError:
        raise SensorSimError(f"USD cannot open {str(path)!a}, whose path is not UTF-8; rename it") from None


def relocated(stage: Usd.Stage, asset: str, anchor: Sdf.Layer) -> str | None:
    """What stands in for an asset that a layer names and USD cannot find, if the stage was opened with a `Relocate`."""
    layers: _PrivateLayers | None = getattr(stage, "private_layers", None)
    return layers.relocated(asset, anchor) if layers else None


def one_line(text: str) -> str:
    """A message of USD's on one line, with private layers named by their files."""
    return " ".join(_SUFFIX.sub("", text).split())


class _PrivateLayers:
    def __init__(self, root_path: str, relocate: Relocate | None) -> None:
        self._relocate = relocate
        self.context = Ar.GetResolver().CreateDefaultContextForAsset(root_path)
        self._owner = uuid.uuid4().hex[:12]
        self._layers: dict[str, Sdf.Layer] = {}  # by identifier
        self._unlinked: list[Sdf.Layer] = []  # their arcs still name shared layers
        self._snapshots: dict[str, str] = {}  # by the original's path
        self._editing = False

    def listen(self, stage: Usd.Stage) -> None:
        self._listener = Tf.Notice.Register(Usd.Notice.ObjectsChanged, self._hear, stage)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Opens all that the layers opened within depend on. A snapshot stays mapped after it is deleted."""
        with Ar.ResolverContextBinder(self.context), ExitStack() as self._cleanup:
            self._cleanup.callback(self._snapshots.clear)
            yield
            while self._unlinked:
                self._link(self._unlinked.pop())

    def open(self, path: str, **arguments: str) -> Sdf.Layer:
        arguments[_OWNER] = self._owner
        identifier = Sdf.Layer.CreateIdentifier(path, arguments)
        if identifier not in self._layers:
            file, inner = Ar.SplitPackageRelativePathOuter(path)
            copy = self._snapshot(file)
            try:
                layer = Sdf.Layer.FindOrOpen(Ar.JoinPackageRelativePath(copy, inner), arguments)
            except Tf.ErrorException as error:
                raise UnreadableError(error.args[0].commentary.replace(copy, file)) from None
            if not layer:
                raise UnreadableError("USD cannot open it")
            layer.identifier = identifier
            layer.SetPermissionToSave(False)
            self._layers[identifier] = layer
            self._unlinked.append(layer)
        return self._layers[identifier]

    def relocated(self, asset: str, anchor: Sdf.Layer) -> str | None:
        return self._relocate(asset, Path(os.fsdecode(anchor.realPath.encode())).parent) if self._relocate else None

    def _snapshot(self, file: str) -> str:
        """A path from which a layer may go on reading, whatever happens to the file."""
        path = Path(os.fsdecode(file.encode()))
        if path.suffix == ".usda" or not path.is_file():  # text is read at once; a URI is its resolver's
            return file
        if file not in self._snapshots:
            try:
                folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sensor_sim-"))
                self._snapshots[file] = usd_path(shutil.copyfile(path, Path(folder, path.name)))
            except OSError as error:
                raise SensorSimError(f"cannot copy {file} to a temporary folder (see TMPDIR): {error}") from None
        return self._snapshots[file]

    def _private(self, anchor: Sdf.Layer, asset: str) -> str:
        """The private layer for an asset path. What is no readable layer is left for USD to report."""
        given, arguments = Sdf.Layer.SplitIdentifier(asset)
        if not given or Sdf.Layer.IsAnonymousLayerIdentifier(given) or not Sdf.FileFormat.FindByExtension(given):
            return asset
        path = Sdf.ComputeAssetPathRelativeToLayer(anchor, given)
        known = Sdf.Layer.CreateIdentifier(path, arguments | {_OWNER: self._owner})
        if known in self._layers:
            return known
        with suppress(UnreadableError, UnicodeDecodeError):
            if resolved := Ar.GetResolver().Resolve(path):
                return self.open(resolved.GetPathString(), **arguments).identifier
            if (moved := self.relocated(given, anchor)) and moved != given:
                return self._private(anchor, Sdf.Layer.CreateIdentifier(moved, arguments))
        return asset

    def _link(self, layer: Sdf.Layer) -> None:
        found: dict[str, str] = {}

        def private(asset: str) -> str:
            if asset not in found:
                found[asset] = self._private(layer, asset)
            return found[asset]

        with Sdf.ChangeBlock():
            _modify_asset_paths(layer, private)
            if any("#" in asset for asset in found):
                for spec in _specs_under(layer.pseudoRoot):
                    if spec.HasInfo("clips"):
                        clips = spec.GetInfo("clips")
                        spec.SetInfo("clips", {name: self._listed(layer, each) for name, each in clips.items()})

    def _listed(self, layer: Sdf.Layer, clips: Any) -> Any:
        """A set of value clips with its files listed, as a template cannot name private layers."""
        names = "templateAssetPath", "templateStartTime", "templateEndTime", "templateStride"
        if not isinstance(clips, dict) or "assetPaths" in clips or not all(name in clips for name in names):
            return clips
        template, start, end, stride = (clips[name] for name in names)
        offset = clips.get("templateActiveOffset", 0)
        if not (stride > 0 and abs(offset) <= stride and math.isfinite(end - start)):
            return clips
        codes = [round(start + step * stride, 9) for step in range(math.floor((end - start) / stride + 1e-9) + 1)]
        assets = {code: self._private(layer, _clip_name(template, code)) for code in codes}
        assets = {code: asset for code, asset in assets.items() if asset in self._layers}
        if not assets:
            return clips
        times = [start - abs(offset), *assets, end + abs(offset)] if offset else assets
        return {name: value for name, value in clips.items() if not name.startswith("template")} | {
            "assetPaths": Sdf.AssetPathArray(list(assets.values())),
            "active": Vt.Vec2dArray([(code + offset, number) for number, code in enumerate(assets)]),
            "times": Vt.Vec2dArray([(code, code) for code in times]),
        }

    def _hear(self, notice: Usd.Notice.ObjectsChanged, stage: Usd.Stage) -> None:
        """Make private the assets that an edit references. USD lets a listener edit the stage."""
        paths = [path for path in notice.GetResyncedPaths() if path.IsAbsoluteRootOrPrimPath()]
        if not paths or self._editing:
            return
        own = [each for each in stage.GetLayerStack() if each.dirty and each.identifier in self._layers]
        tops = (layer.GetPrimAtPath(path) for layer in (stage.GetSessionLayer(), *own) for path in paths)
        specs = [spec for top in tops if top for spec in _specs_under(top) if spec.hasReferences or spec.hasPayloads]
        if not specs:
            return
        self._editing = True
        try:
            with Sdf.ChangeBlock(), self.reading():
                for spec in specs:
                    self._link_arcs(spec.layer, spec.referenceList)
                    self._link_arcs(spec.layer, spec.payloadList)
        finally:
            self._editing = False

    def _link_arcs(self, layer: Sdf.Layer, arcs: Any) -> None:
        def private(arc: Any) -> Any:
            shared = arc.assetPath and Sdf.Layer.FindRelativeToLayer(layer, arc.assetPath)
            if shared and shared.dirty:  # the caller is still writing it, and means that layer
                return arc
            more = [arc.customData] if isinstance(arc, Sdf.Reference) else []
            return type(arc)(self._private(layer, arc.assetPath), arc.primPath, arc.layerOffset, *more)

        removed = [private(arc) for arc in arcs.deletedItems if private(arc) != arc]
        arcs.ModifyItemEdits(private)
        for arc in removed:  # the caller named it by its file, so USD did not find it among the others
            arcs.Remove(arc)


class UnreadableError(Exception):
    """A file is not valid USD. The message is USD's."""


def _modify_asset_paths(layer: Sdf.Layer, modify: Callable[[str], str]) -> None:
    if not (layer.GetFileFormat().IsPackage() or Ar.IsPackageRelativePath(layer.realPath)):
        UsdUtils.ModifyAssetPaths(layer, modify, keepEmptyPathsInArrays=True)
        return
    copy = Sdf.Layer.CreateAnonymous()  # USD refuses to do it in a package
    copy.TransferContent(layer)
    _modify_asset_paths(copy, modify)
    layer.TransferContent(copy)


def _specs_under(top: Sdf.PrimSpec) -> Iterator[Sdf.PrimSpec]:
    specs = [top]
    while specs:
        yield (spec := specs.pop())
        specs += spec.nameChildren
        specs += (variant.primSpec for variant_set in spec.variantSets for variant in variant_set.variantList)


def _clip_name(template: str, code: float) -> str:
    def frame(hashes: re.Match[str]) -> str:
        whole = f"{int(code):0{len(hashes[1])}d}"
        return f"{whole}.{f'{code:.{len(hashes[2])}f}'.partition('.')[2]}" if hashes[2] else whole

    return _FRAME.sub(frame, template)
