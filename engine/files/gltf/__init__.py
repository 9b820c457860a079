"""glTF 2.0. trimesh would leave skins unposed, and drop sparse accessors and unused UVs."""

from .reader import read_gltf
from .writer import write_glb

__all__ = ["read_gltf", "write_glb"]
