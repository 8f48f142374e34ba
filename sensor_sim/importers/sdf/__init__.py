"""Gazebo's worlds and models, from SDF 1.4 on. docs/gazebo.md says what is read."""

from pathlib import Path
from xml.etree.ElementTree import Element

from pxr import Sdf, Usd

from sensor_sim import importers
from sensor_sim.importers.authoring import Author, legal_name
from sensor_sim.importers.locate import Locator
from sensor_sim.importers.sdf.actors import Actor
from sensor_sim.importers.sdf.frames import Model
from sensor_sim.importers.sdf.includes import model_file, read_sdf, top_element
from sensor_sim.importers.sdf.models import SCOPED_NAME, Builder, Frame
from sensor_sim.importers.sdf.neighbours import marked, settle_sensors, settled_stage
from sensor_sim.importers.sdf.scripts import HORIZON_S
from sensor_sim.scene.xml import parse_xml


def read(path: Path, locator: Locator) -> Usd.Stage:
    """The stage of a world's file, or of a model's file or folder. Its models are the children of /World."""
    file = model_file(path)
    root = read_sdf(file, locator)
    if root.tag == "robot" and file != path:
        return importers.read_world(file, locator)
    return read_document(root, locator)


def read_document(root: Element, locator: Locator, actors: list[Actor] | None = None) -> Usd.Stage:
    """The stage of an <sdf> element. A caller who keyframes the actors as time goes on gives a list to put them in."""
    world = top_element(root)
    if world.tag != "world":
        world = Element("world")
        world.extend(root)
    author = Author()
    builder = Builder(author, locator, world.get("name", "default"))
    builder.add_world(world)
    if actors is None:
        builder.actors.animate()
    else:
        actors += builder.actors.added
    return settled_stage(author)


def add_model(
    parent: Usd.Prim,
    source: str | Element,
    locator: Locator,
    world_name: str = "default",
    actors: list[Actor] | None = None,
) -> Usd.Prim | None:
    """Add the model that SDF text, or its element, defines or includes to a live stage, at its edit target.

    Gives None for a light, and for an include that is not found, which is left in `locator`. On an error the stage is
    unchanged. `stage.RemovePrim` takes the model away again. `actors` is as in `read_document`.
    """
    root, author = parse_xml(source, "SDF text") if isinstance(source, str) else source, Author()
    builder = Builder(author, locator, world_name)
    member = builder.loader.member(top_element(root) if root.tag == "sdf" else root)
    if not member:
        return None
    frame = builder.frame(Frame(author.root), member, Model(Element("world"), [member]).pose_of(member))
    author.root = frame.prim  # so that its materials lie within what is referenced
    builder.fill(frame, member)
    if actors is None:
        builder.actors.animate(HORIZON_S)
    else:
        actors += builder.actors.added
    stage, name = parent.GetStage(), legal_name(member.name)
    while parent.GetChild(name):
        name += "_"
    target, path = stage.GetEditTarget(), parent.GetPath().AppendChild(name)
    with Sdf.ChangeBlock():
        spec = Sdf.CreatePrimInLayer(target.GetLayer(), target.MapToSpecPath(path))
        spec.specifier = Sdf.SpecifierDef
        spec.referenceList.Prepend(Sdf.Reference(author.layer.identifier, frame.prim.path))
    settle_sensors(parent, stage.GetPrimAtPath(path))
    return stage.GetPrimAtPath(path)


def scoped_paths(root: Usd.Prim) -> dict[str, Sdf.Path]:
    """The models, links and sensors at or under a prim, by Gazebo's scoped names, such as `robot::base_link`.

    The `xformOp:transform` of each is its pose in its parent, as Gazebo reports it.
    """
    return {name: path for path, name in marked(root, SCOPED_NAME).items()}
