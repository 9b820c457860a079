"""Match single arms, legs and heads, cut from one body at an unknown scale, to another body."""

import argparse
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.transform import Rotation

import engine
from engine import Shape
from engine.core.arrays import Floats
from engine.evaluation.datasets import read_pairs
from engine.geometry import mesh, topology

MIN_HIT_FRACTION = 0.8


def find_extremities(shape: Shape) -> Floats:
    """(5, n) the distances from the tips of a body's limbs and head, over sqrt(area)."""
    graph = mesh.build_distance_graph(shape.vertices, topology.get_edges(shape.triangles))
    distances = [dijkstra(graph, indices=dijkstra(graph, indices=0).argmax())]
    while len(distances) < 5:
        distances.append(dijkstra(graph, indices=np.min(distances, axis=0).argmax()))
    return np.array(distances) / np.sqrt(mesh.compute_total_area(shape.vertices, shape.triangles))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.model.limbs", description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--model")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for path in options.sets:
        hits = []
        for pair in read_pairs(path)[: options.pairs]:
            source, target, truth = pair.load_shapes()
            graph = mesh.build_distance_graph(source.vertices, topology.get_edges(source.triangles))
            size, tips = (
                np.sqrt(mesh.compute_total_area(source.vertices, source.triangles)),
                find_extremities(target),
            )
            areas = mesh.compute_normals_and_areas(target.vertices, target.triangles)[1]
            # The head is the thickest extremity, and also the shortest.
            head = ((tips < 0.15) @ areas).argmax()
            for index, distances in enumerate(tips):
                is_kept = distances < (
                    rng.uniform(0.22, 0.28) if index == head else rng.uniform(0.4, 0.55)
                )
                used, faces = topology.remove_unreferenced(
                    target.triangles[is_kept[target.triangles].all(axis=1)], len(is_kept)
                )
                points = Rotation.from_quat(rng.normal(size=4)).apply(
                    target.vertices[used]
                ) * 10 ** rng.uniform(-1, 1)
                match = engine.match(source, Shape(points + 50, faces), model=options.model)
                to_part = (
                    dijkstra(graph, indices=truth[is_kept[truth[:, 1]], 0], min_only=True) / size
                )
                hits.append(
                    np.average(to_part[match.vertex] < 0.06, weights=areas[used]) > MIN_HIT_FRACTION
                )
        print(
            f"{path.name}: {sum(hits)} of {len(hits)} parts lie on the right part and side",
            flush=True,
        )


if __name__ == "__main__":
    main()
