"""Expanding xacro with the real library, which is lent our XML reader and our way of finding packages."""

import itertools
import threading
from pathlib import Path
from unittest.mock import patch
from xml.dom import expatbuilder, minidom
from xml.etree import ElementTree

import xacro
from xacro import substitution_args

from sensor_sim.errors import SensorSimError
from sensor_sim.importers.locate import Locator
from sensor_sim.scene.xml import Element, parse_xml, read_xml

MOST_ELEMENTS = 50_000  # a few lines of macros can stand for billions

_lock = threading.Lock()  # the library keeps its state in globals


def expanded(root: Element, file: Path, locator: Locator) -> Element:
    """A document with any xacro in it expanded, whatever its file is called."""
    if file.suffix.lower() != ".xacro" and not any(each.tag.startswith("xacro:") for each in root.iter()):
        return root
    evaluate, count = xacro.eval_all, itertools.count()

    def find(package: str) -> str:
        """A package's folder, or else its URI: a missing package matters only if geometry is in it."""
        return str(locator.find(f"package://{package}", file.parent) or f"package://{package}")

    def counted(node: minidom.Element, macros: object, symbols: object) -> None:
        if next(count) > MOST_ELEMENTS:
            raise SensorSimError(f"<{node.tagName}> brings it to more than {MOST_ELEMENTS:,} elements")
        evaluate(node, macros, symbols)

    with (
        _lock,
        patch.multiple(xacro, parse=_included, eval_all=counted),
        patch.object(substitution_args, "_eval_find", find),
        patch.dict(substitution_args._eval_dict, find=find),
    ):
        xacro.init_stacks(str(file.absolute()))
        try:
            xacro.process_doc(document := _document(root), mappings=dict(locator.xacro_arguments))
        except Exception as error:  # expressions are Python, and fail in any way
            raise SensorSimError(f"{file} cannot be expanded: {_cause(error)}") from None
    return parse_xml(document.toxml().replace("file://package://", "package://"), f"{file} (expanded)")


def _document(root: Element) -> minidom.Document:
    return expatbuilder.parseString(ElementTree.tostring(root), namespaces=False)


def _included(_: None, filename: str) -> minidom.Document:
    if not Path(filename).is_file():
        xacro.filestack.pop()
        raise xacro.XacroException("<xacro:include>", exc=FileNotFoundError(f"{filename} does not exist"))
    if list(map(Path.resolve, map(Path, xacro.filestack))).count(Path(filename).resolve()) > 10:
        raise SensorSimError("<xacro:include>: the includes form a cycle")
    return _document(read_xml(Path(filename)))


def _cause(error: Exception) -> str:
    text = "a macro calls itself without end" if isinstance(error, RecursionError) else " ".join(str(error).split())
    macro = f', <xacro:macro name="{xacro.macrostack[-1].body.getAttribute("name")}">' if xacro.macrostack else ""
    place = f" (in {xacro.filestack[-1]}{macro})"
    if "package://" in text:
        package = text.partition("package://")[2].partition("/")[0]
        return f"the package {package} is not found{place}. Source its workspace, or add its folder to asset_roots"
    if "Undefined substitution argument" in text:
        return f"{text}{place}. Set it in xacro_arguments, as NAME:=VALUE, or give the <xacro:arg> a default"
    return f"{text:.500}{place}"
