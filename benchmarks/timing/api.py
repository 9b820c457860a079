"""Cases that call the engine in this process. Each runs on small shapes first, as a warm-up."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.sparse import csr_matrix

import engine
from benchmarks.timing.measure import TEXTURE_SIZE, TRANSFERS, MeshPair, Metrics, time_call
from engine import examples, files, transfer
from engine.api import QUALITIES
from tests.engine.transfer.skeleton.fox_rigs import create_skeleton

TRAINING_STEPS = 20
COLLECTION_SIZE = 12


def time_match(meshes: MeshPair, _: Path, quality: str) -> Metrics:
    metrics, match = time_call(
        lambda progress: engine.match(
            meshes.source.shape, meshes.target.shape, quality, progress=progress
        )
    )
    return metrics | {"error": examples.error(match, meshes.source, meshes.target)}


def time_further_target(meshes: MeshPair, directory: Path) -> Metrics:
    """A balanced match whose source was matched to another target before."""
    engine.match(meshes.source.shape, examples.fox("leap", 500, seed=2).shape)
    return time_match(meshes, directory, "balanced")


def time_collection(meshes: MeshPair, directory: Path) -> Metrics:
    """The seconds for each target of a directory, with reading and writing."""
    from engine.matching.batch import BatchJob

    directory = Path(tempfile.mkdtemp(dir=directory))
    for index in range(COLLECTION_SIZE):  # each scale is another shape to the cache
        mesh = files.Mesh.from_faces(
            meshes.target.vertices * (1 + index / 100), meshes.target.triangles
        )
        files.write(directory / "targets" / f"{index}.ply", mesh)
    paths = directory / "targets", directory / "matches"
    job = BatchJob(engine.Matcher(), meshes.source.shape, *paths, "balanced", False)
    return {"seconds": time_call(lambda _: job.run())[0]["seconds"] / COLLECTION_SIZE}


def time_rematch(meshes: MeshPair, _: Path, flip: bool) -> Metrics:
    shapes = meshes.source.shape, meshes.target.shape
    engine.match(*shapes)
    nose_pins = [[fox.rest[:, 1].argmin() for fox in (meshes.source, meshes.target)]]
    pins = None if flip else nose_pins
    return time_call(
        lambda progress: engine.match(*shapes, pins=pins, flip=flip, progress=progress)
    )[0]


def time_transfer(meshes: MeshPair, directory: Path, feature: str) -> Metrics:
    """The first transfer through a match from a file, which all cases of one size share."""
    source, target = meshes.source.shape, meshes.target.shape
    if not (path := directory.parent / f"{len(source.vertices)}.safetensors").exists():
        files.save_match(path, engine.match(source, target), source, target)
    arguments = source, target, files.load_match(path, source, target)
    function: Callable[[], object]
    if feature == "uv":
        function = partial(transfer.transfer_uv, *arguments, meshes.uv)
    elif feature == "texture":
        texture, layout = transfer.Texture(meshes.pixels, meshes.uv), transfer.unwrap(target)
        function = partial(transfer.bake_texture, *arguments, texture, layout, TEXTURE_SIZE)
    elif feature == "weights":
        function = partial(transfer.transfer_weights, *arguments, csr_matrix(meshes.weights))
    elif feature == "rig":
        weights = csr_matrix(meshes.weights)
        function = partial(transfer.transfer_rig, *arguments, create_skeleton(), weights)
    elif feature == "clothes":
        function = partial(transfer.fit_clothes, *arguments, meshes.vest)
    elif feature == "shape_keys":
        offsets = examples.posed(meshes.source.rest, "look") - source.vertices
        function = partial(transfer.transfer_shape_keys, *arguments, offsets[None])
    else:
        function = partial(
            transfer.wrap if feature == "wrap" else transfer.transfer_pose, *arguments
        )
    return time_call(lambda _: function())[0]


def time_training(meshes: MeshPair, directory: Path, pairs: int = 1) -> Metrics:
    """The median step of `python -m engine.train` with its default recipe."""
    from engine.core.device import select_device
    from engine.training import loop, recipe, unlabeled

    for name, fox in vars(meshes).items():
        mesh = files.Mesh.from_faces(fox.vertices, fox.triangles)
        files.write(directory / "shapes" / f"{name}.ply", mesh)
    settings = recipe.read_recipe("finetune", [f"pairs={pairs}"])
    model = loop.create_initial_model(settings)
    requirements = model.architecture.input_requirements
    dataset = unlabeled.ShapeCollection(
        directory / "shapes", directory / "cache", requirements, False
    )
    trainer = loop.Trainer(model, dataset, settings, select_device())
    seconds = [
        time_call(lambda _: trainer.run_step(0, settings.learning_rate))[0]["seconds"]
        for _ in range(TRAINING_STEPS)
    ]
    return {"seconds": float(np.median(seconds))}


CASES: dict[str, Callable[..., Metrics]] = {
    **{quality: partial(time_match, quality=quality) for quality in QUALITIES},
    "further_target": time_further_target,
    "collection": time_collection,
    "pin": partial(time_rematch, flip=False),
    "flip": partial(time_rematch, flip=True),
    **{feature: partial(time_transfer, feature=feature) for feature in TRANSFERS},
    "train": time_training,
}
