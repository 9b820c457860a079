"""The jobs of the transfer operators."""

from io import BytesIO
from typing import Any

import numpy as np
from PIL import Image

from .. import transfer
from ..core.arrays import Floats
from ..core.progress import ProgressCallback
from ..files.colors import to_srgb
from ..geometry import linalg
from ..transfer.surface_map import get_surface_map
from ..transfer.texture.bake import choose_image_size
from .cache import WorkerCache
from .messages import Message
from .rigs import pose_by_skeleton, run_rig
from .skinning import run_bind, run_clothes, run_weights
from .wrap import run_wrap

MAX_CLIPPING_ERROR = 0.005  # colors further outside sRGB are baked to a float image


def run_uv(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    source, target, match = cache.get_pair(request)
    uvs, materials = request.arrays["uv"], request.arrays["materials"]
    arrays: dict[str, Any] = {}
    if request.options["cut"]:
        progress("Cutting along seams", 0.1)
        cut = transfer.cut_along_seams(source, target, match, uvs[0], materials)
        target, match = cut.shape, cut.match
        arrays = {"edges": cut.edges, "fractions": cut.fractions, "chords": cut.chords}
        arrays |= {"corners": target.corners, "sizes": target.sizes}
    progress("Transferring UVs", 0.4)
    maps = transfer.transfer_layouts(source, target, match, list(uvs), materials)
    return Message(arrays | {"uv": np.array(maps.uv, np.float32), "materials": maps.materials})


def run_texture(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    source, target, _ = pair = cache.get_pair(request)
    arrays, options, result = request.arrays, request.options, Message()
    for index, per_corner in enumerate(options["per_corner"]):
        progress("Transferring colours", 0.05)
        function = transfer.transfer_corner_colours if per_corner else transfer.transfer_colours
        result.arrays[f"colours.{index}"] = function(*pair, arrays[f"colours.{index}"])
    if target.is_cloud and options["per_corner"]:
        return result

    if "materials" in arrays and not target.is_cloud:
        labels = get_surface_map(*pair).transfer_face_labels(arrays["materials"])
        result.arrays["materials"] = labels
    if not (options["outputs"] or options["bake_colors"]):
        return result

    outputs = [[_unpack_texture(arrays, **t) for t in o["textures"]] for o in options["outputs"]]
    size = options["size"] or choose_image_size(source, [t for each in outputs for t in each])
    uv = arrays.get("layout")
    fault = "" if uv is None or options["any_layout"] else transfer.layout_fault(target, uv)
    if uv is None or fault:
        progress("Unwrapping", 0.1)
        result.arrays["layout"] = uv = transfer.unwrap(target, size)
    result.options = {"fault": fault, "size": size}

    progress("Locating texels", 0.3)
    if not outputs:
        colors = arrays["colours.0"]
        if options["per_corner"][0]:
            weights = np.ones(len(colors))
            colors = linalg.segment_mean(source.corners, colors, weights, len(source.vertices))
        rec709 = np.c_[colors[:, :3] @ options["rec709_matrix"], colors[:, 3]]
        if np.abs(rec709 - rec709.clip(0, 1)).max() > MAX_CLIPPING_ERROR:
            image = transfer.bake_colours(*pair, colors, uv, size)
            image[..., :3] *= image[..., 3:]  # Blender's float images are premultiplied
        else:
            image = transfer.bake_colours(*pair, to_srgb(rec709), uv, size)
            image = np.rint(image * 255).astype(np.uint8)
        result.arrays["image.0"] = _encode_image(image)
        result.arrays.setdefault("materials", np.zeros(len(target.sizes), np.int32))
        return result
    baker = transfer.Baker(*pair, uv, size, arrays["materials"])
    for index, (textures, output) in enumerate(zip(outputs, options["outputs"], strict=True)):
        progress("Baking", 0.5 + 0.5 * index / len(outputs))
        result.arrays[f"image.{index}"] = _encode_image(baker.bake(textures, output["green"]))
    return result


def run_pose(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    source, target, match = cache.get_pair(request)
    progress("Deforming the target", 0.01)
    arrays = request.arrays
    frames = (
        pose_by_skeleton(request, source, target, match, progress) if "poses" in arrays else None
    )
    if frames is None:
        frames = transfer.transfer_animation(source, target, match, arrays["frames"], progress)
    frames -= target.vertices
    return Message({"moves": frames.astype(np.float32)})


def run_shape_keys(cache: WorkerCache, request: Message, progress: ProgressCallback) -> Message:
    progress("Transferring shape keys", 0.2)
    source, target, match = pair = cache.get_pair(request)
    offsets = transfer.transfer_shape_keys(
        *pair, request.arrays["offsets"], request.options["keys"]
    )
    # For drivers that read an object: the target part that each source part is matched to most.
    counts = np.zeros((source.parts.max() + 1, target.parts.max() + 1))
    np.add.at(counts, (source.parts[match.corners[:, 0]], target.parts), 1)
    return Message({"offsets": offsets, "parts": counts.argmax(axis=1)})


def _unpack_texture(
    arrays: dict[str, Any], pixels: str, uv: str, **options: Any
) -> transfer.Texture:
    return transfer.Texture(arrays[pixels], arrays[uv], **options)


def _encode_image(pixels: Floats) -> Floats:
    """8-bit RGBA becomes a PNG file, since encoding would block Blender. Floats are unchanged."""
    if pixels.dtype != np.uint8:
        return pixels
    image, file = Image.fromarray(pixels[::-1]), BytesIO()
    is_opaque = pixels[..., 3].min() == 255
    (image.convert("RGB") if is_opaque else image).save(file, "png", compress_level=1)
    return np.frombuffer(file.getvalue(), np.uint8)


JOBS = {
    "uv": run_uv,
    "texture": run_texture,
    "pose": run_pose,
    "rig": run_rig,
    "weights": run_weights,
    "bind": run_bind,
    "clothes": run_clothes,
    "shape_keys": run_shape_keys,
    "wrap": run_wrap,
}
