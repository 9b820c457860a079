"""Characters of one or more objects, whose vertices are concatenated for the engine."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from bpy.types import Collection, Context, Object

from ..errors import OperatorError
from . import meshes
from .selection import Character, find_rig
from .transaction import is_linked, override_attribute


def compute_slices(counts: Iterable[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(accumulate(counts, initial=0))]


def iterate_parts(objects: Character) -> Iterator[tuple[Object, slice]]:
    """Pair each object with the rows of its base vertices in the concatenated array."""
    counts = (meshes.count_vertices(obj.data) for obj in objects)
    return zip(objects, compute_slices(counts), strict=True)


def require_meshes(objects: Character, data_kind: str) -> None:
    if cloud := next((obj for obj in objects if obj.type != "MESH"), None):
        raise OperatorError(
            f'"{cloud.name}" is a point cloud, which cannot hold {data_kind}. Convert it to a mesh.'
        )


def read_rest_surface(context: Context, objects: Character) -> meshes.Surface:
    """Read the evaluated surface with its armatures in the rest position."""
    armatures = list({rig.data for obj in objects if (rig := find_rig(obj))})
    with override_attribute(armatures, "pose_position", "REST"):
        return meshes.read_evaluated_surface(context, objects)


def find_collection(context: Context, obj: Object) -> Collection:
    """Return a writable collection of this view layer that holds `obj`, or else the scene's."""
    queue = [context.view_layer.layer_collection]
    for layer in queue:
        is_writable = not (layer.exclude or is_linked(layer.collection))
        if is_writable and obj.name in layer.collection.objects:
            return layer.collection
        queue += layer.children
    return context.scene.collection
