"""Transfer of color attributes, from a mesh or a point cloud."""

from ..core.arrays import Floats
from ..core.match import Match
from ..core.shape import Shape
from .context import get_context
from .surface_map import get_surface_map
from .validation import validate_corner_values, validate_vertex_values


def transfer_colours(source: Shape, target: Shape, match: Match, colours: Floats) -> Floats:
    """(n, c) target vertex colors from (m, c) source vertex colors."""
    context = get_context(source, target, match)
    colors = context.matrix @ validate_vertex_values(source, colours, "colours")
    return colors[context.target.point_of_vertex]


def transfer_corner_colours(source: Shape, target: Shape, match: Match, colours: Floats) -> Floats:
    """(n, c) target vertex colors from a color for each face corner of the source."""
    surface_map = get_surface_map(source, target, match)
    colors = validate_corner_values(source, colours, "colours")
    colors = surface_map.locations.interpolate_values(colors, surface_map.triangle_corners)
    return colors[surface_map.context.target.point_of_vertex]
