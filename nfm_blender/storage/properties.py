"""The property groups behind `Object.nfm` and `Scene.nfm`."""

import bpy
from bpy import props
from bpy.types import Object, PropertyGroup

from ..scene.meshes import SHAPE_TYPES
from ..scene.selection import CONTAINER_TYPES

QUALITIES = (
    ("fast", "Fast", "The quickest match, without adapting the model to this pair"),
    ("balanced", "Balanced", "Adapt the model to this pair"),
    ("best", "Best", "Adapt for longer, and test more candidate alignments"),
)


class StoredPart(PropertyGroup):
    object: props.PointerProperty(type=Object, description="Empty for the owner of the match")
    edited: props.StringProperty(description="The topology hash of the base mesh")
    seen: props.StringProperty(description="The topology hash of the evaluated mesh")


class StoredMatch(PropertyGroup):
    version: props.IntProperty(description="The format version; 0 if there is no match")
    sources: props.CollectionProperty(type=StoredPart)
    targets: props.CollectionProperty(type=StoredPart)
    part: props.IntProperty(description="The index of this object in the targets")
    flipped: props.BoolProperty()
    score: props.FloatProperty()
    doubtful: props.BoolProperty()
    summary: props.StringProperty()
    notes: props.StringProperty(description="One sentence per line")


class PinEndpoint(PropertyGroup):
    vertex: props.IntProperty(description="A vertex index of the evaluated mesh")
    position: props.FloatVectorProperty(description="Locates the vertex if the topology changes")
    topology: props.StringProperty(description="The topology hash of the evaluated mesh")


class Pin(PropertyGroup):
    object: props.PointerProperty(type=Object, description="The source object of the pin")
    source: props.PointerProperty(type=PinEndpoint)
    target: props.PointerProperty(type=PinEndpoint)


class LockedPart(PropertyGroup):
    object: props.PointerProperty(type=Object)


class ObjectSettings(PropertyGroup):
    character: props.PointerProperty(
        type=Object, description="All parts of a marked character point to the same one of them"
    )
    match: props.PointerProperty(type=StoredMatch)
    pins: props.CollectionProperty(type=Pin)
    mask: props.StringProperty(
        name="Ignore",
        description="Vertices with a weight above 0.5 in this group are excluded from matching",
    )
    colour_before: props.StringProperty(description="Format 1: the active colour attribute")


class SceneSettings(PropertyGroup):
    quality: props.EnumProperty(
        name="Quality", description="How long to search", items=QUALITIES, default="balanced"
    )
    model: props.StringProperty(
        name="Model",
        description="A .safetensors file from python -m engine.train. Empty for the shipped model",
        subtype="FILE_PATH",
        options={"PATH_SUPPORTS_BLEND_RELATIVE"} if bpy.app.version >= (4, 5) else set(),
    )
    source: props.PointerProperty(
        name="Source",
        description="While a source is locked here, every selected character is a target. An "
        "armature or an empty stands for all its visible meshes",
        type=Object,
        poll=lambda _, obj: obj.type in SHAPE_TYPES | CONTAINER_TYPES,
        update=lambda self, _: self.source_parts.clear(),
    )
    source_parts: props.CollectionProperty(
        type=LockedPart, description="The locked objects, if no single object stands for them"
    )
    mirror_pins: props.BoolProperty(
        name="Mirror Pins",
        description="After pins are added, add their symmetric counterparts on both shapes",
    )
    view: props.StringProperty(description="The displayed preview; empty if it is off")
    shading_before: props.StringProperty(description="Format 1: the viewport shading to restore")
