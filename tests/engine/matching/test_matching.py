import numpy as np
import pytest
import trimesh
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

import engine
from engine import InputError, Shape, examples
from engine.geometry import linalg, mesh, topology
from engine.matching.spectral import SpectralMatcher

REFLECT_X = np.array([-1, 1, 1])


def compute_rest_error(match, source_rest, target_rest):
    size = np.sqrt(trimesh.Trimesh(examples.fox().vertices, examples.fox().triangles).area)
    return 100 * linalg.norm(match.matrix @ source_rest - target_rest).mean() / size


def randomize_shape(example, seed, scale):
    rng = np.random.default_rng(seed)
    permutation = rng.permutation(len(example.vertices))
    moved = (
        Rotation.random(random_state=seed).apply(example.vertices[permutation])
        + rng.normal(size=3) * 9
    )
    return Shape(
        moved * scale, rng.permutation(np.argsort(permutation)[example.triangles])
    ), example.rest[permutation]


def crop_front_half(example):
    faces = example.triangles[
        (example.rest[example.triangles, 1] < np.median(example.rest[:, 1])).all(axis=1)
    ]
    used, faces = topology.remove_unreferenced(faces, len(example.rest))
    return Shape(example.vertices[used] * 37, faces), example.rest[used]


def test_default_match_is_accurate_smooth_and_confident(matched, source, target):
    assert examples.error(matched, source, target) < 1.5
    assert examples.error(matched.reverse, target, source) < 1.5
    assert np.array_equal(matched.corners, source.triangles[matched.face])
    edges = topology.deduplicate_edges(topology.get_half_edges(target.triangles))
    stretch = mesh.compute_edge_lengths(
        matched.matrix @ source.rest, edges
    ) / mesh.compute_edge_lengths(target.rest, edges)
    assert np.quantile(stretch, 0.995) < 2.5
    assert matched.summary == "Good match."
    assert np.median(matched.confidence) > 0.8


@pytest.mark.parametrize("quality", ["fast", "best"])
def test_other_qualities_are_accurate_and_report_progress(quality, source, target):
    stages = []
    match = engine.match(
        source.shape, target.shape, quality, progress=lambda *event: stages.append(event)
    )
    assert examples.error(match, source, target) < 1.5
    names, fractions = zip(*stages, strict=True)
    assert ("Adapting" in names) == (quality == "best")
    assert list(fractions) == sorted(fractions)


@pytest.mark.parametrize(("seed", "scales"), [(1, (100, 1)), (3, (1, 0.001))])
def test_error_is_invariant_to_similarity_and_vertex_order(seed, scales, matched, source, target):
    (a, a_rest), (b, b_rest) = (
        randomize_shape(source, seed, scales[0]),
        randomize_shape(target, seed + 1, scales[1]),
    )
    error = compute_rest_error(engine.match(a, b), a_rest, b_rest)
    assert error == pytest.approx(compute_rest_error(matched, source.rest, target.rest), abs=0.25)


@pytest.mark.parametrize("moved", [False, True])
def test_remesh_maps_to_closest_points(moved, source):
    remesh = examples.fox("stand", 1500, seed=1)
    shape, rest = randomize_shape(remesh, 5, 3) if moved else (remesh.shape, remesh.rest)
    nearest = examples.error(examples.true_match(source, remesh), source, remesh)
    assert (
        compute_rest_error(engine.match(source.shape, shape, "fast"), source.rest, rest)
        < nearest + 0.05
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_nearly_symmetric_shape_keeps_its_orientation(seed):
    sphere = trimesh.creation.icosphere(4)
    knobs = [([1, 0, 0], 0.5), ([-1, 0, 0], 0.5), ([0, 0.6, 0.8], 0.35)]
    bumps = sum(
        h * np.exp(-(linalg.norm(sphere.vertices - position) ** 2) / 0.04) for position, h in knobs
    )
    prop = sphere.vertices * (1 + bumps[:, None]) * [1, 0.8, 1.5]
    twisted = Rotation.from_rotvec(0.12 * prop[:, 2:] * [0, 0, 1]).apply(prop)
    rotated = Shape(Rotation.random(random_state=seed).apply(twisted), sphere.faces)
    match = engine.match(Shape(prop, sphere.faces), rotated, "fast")
    assert linalg.norm(match.matrix @ prop - prop).mean() < 0.1


def test_coarse_remesh_maps_to_closest_points(source):
    cage = examples.fox("stand", 300, seed=2)
    match = engine.match(source.shape, cage.shape)
    nearest = examples.error(examples.true_match(source, cage), source, cage)
    assert examples.error(match, source, cage) < nearest + 0.05


def test_local_deformation_is_not_treated_as_rigid(source):
    x, y, z = source.vertices.T
    height = (z - z.min()) / np.ptp(z)
    paw = (x > 0) & (y < np.median(y[height < 0.1])) & (height < 0.12)
    lifted = source.vertices - (paw * (0.12 - height))[:, None] * [0, 1.2 * np.ptp(z), 0]
    match = engine.match(source.shape, Shape(lifted, source.triangles))
    nearest = source.vertices[cKDTree(source.vertices).query(lifted)[1]]
    error, baseline_error = (
        linalg.norm(position - source.vertices)[paw].mean()
        for position in (match.matrix @ source.vertices, nearest)
    )
    assert error < 0.5 * baseline_error


@pytest.mark.parametrize("pose", ["walk", "look"])
def test_overlap_does_not_increase_error(pose, source):
    target = examples.fox(pose, 1500, seed=1)
    shapes = (Shape(target.vertices + offset, target.triangles) for offset in (0, 9))
    near, far = (
        examples.error(engine.match(source.shape, s, "fast"), source, target) for s in shapes
    )
    assert near < far + 0.1


def test_partial_source_or_target_is_found_at_any_scale(source, target):
    part, rest = crop_front_half(target)
    match = engine.match(source.shape, part)
    assert compute_rest_error(match, source.rest, rest) < 2.5
    assert "The target covers about" in match.notes[0]

    match = engine.match(part, source.shape, "fast")
    beyond = (source.rest[:, 1] - rest[:, 1].max()) / np.ptp(source.rest[:, 1])
    assert "The source covers about" in match.notes[0]
    assert match.confidence[beyond < -0.05].mean() > 0.7
    assert match.confidence[beyond > 0.1].mean() < 0.1


def test_flip_mirrors_and_three_pins_override_it(matched, source, target):
    flipped = engine.match(source.shape, target.shape, flip=True)
    assert compute_rest_error(flipped, source.rest * REFLECT_X, target.rest) < 2
    pinned_vertices = [
        np.argmax(target.rest @ direction)
        for direction in ([1, -0.3, -1], [-1, 0.3, -1], [1, -0.2, 2])
    ]
    pins = np.c_[cKDTree(source.rest).query(target.rest[pinned_vertices])[1], pinned_vertices]
    repaired = engine.match(source.shape, target.shape, flip=True, pins=pins)
    assert examples.error(repaired, source, target) < 1.5


def test_flip_undoes_automatic_reflection(source):
    half = source.triangles[(source.vertices[source.triangles, 0] > 0).all(axis=1)]
    left, right = (
        Shape(source.vertices, half),
        Shape(source.vertices * REFLECT_X + 3, half[:, ::-1]),
    )
    match = engine.match(left, right, "fast")
    assert match.mirrored and match.reverse.mirrored and "mirror image" in match.notes[0]
    assert not engine.match(left, right, "fast", flip=True).mirrored


def test_only_lateral_pins_override_flip():
    source, target = examples.fox("stand", 6000, 0), examples.fox("leap", 5000, 1)
    cheek, ankle, tail = (847, 4934), (2555, 4543), (3787, 510)
    repaired = engine.match(source.shape, target.shape, flip=True, pins=[cheek, ankle, tail])
    assert examples.error(repaired, source, target) < 2
    nose = source.rest[:, 1].argmin(), target.rest[:, 1].argmin()
    kept = engine.match(source.shape, target.shape, flip=True, pins=[nose])
    assert compute_rest_error(kept, source.rest * REFLECT_X, target.rest) < 2


@pytest.mark.parametrize("height", [0.6, 0.8])
def test_a_correct_pin_does_not_mirror_a_match(height):
    source, target = examples.fox("look", 2000), examples.fox("look", 1500, 1)
    # The mirrored pose fits the source exactly, but only by a reflection.
    mirrored = examples.Example(
        target.vertices * REFLECT_X + 5, target.triangles[:, ::-1], target.rest * REFLECT_X
    )
    position = [0.02, np.median(source.rest[:, 1]), height * source.rest[:, 2].max()]
    vertex = cKDTree(mirrored.rest).query(position)[1]
    pin = cKDTree(source.rest).query(mirrored.rest[vertex] + [0, 0.3, 0])[1], vertex
    assert not engine.match(source.shape, mirrored.shape, pins=[pin]).mirrored


def test_pin_overrides_network(matched, source, target):
    back = np.argmin(
        linalg.norm(target.rest - [0, np.median(target.rest[:, 1]), target.rest[:, 2].max()])
    )
    expected = cKDTree(source.rest).query(
        target.rest[back] + [0, 0.05 * np.ptp(source.rest[:, 1]), 0]
    )[1]
    pinned = engine.match(source.shape, target.shape, pins=[[expected, back]])
    before, after = (
        linalg.norm((m.matrix @ source.rest)[back] - source.rest[expected])
        for m in (matched, pinned)
    )
    assert after < 0.2 * before


def test_correct_pin_near_fused_limbs_keeps_accuracy():
    source, target = examples.fox("stand", 3000), examples.fox("walk", 2500, 1)
    centroids = mesh.compute_centroids(target.rest, target.triangles)
    faces = cKDTree(centroids).query([[0.13, -0.38, 0.05], [-0.13, 0.29, 0.05]])[1]
    front, hind = target.triangles[faces]
    distances = linalg.norm(target.rest - target.rest[front[0]])
    falloff = np.exp(-((distances[:, None] / 0.3) ** 2))
    vertices = target.vertices + falloff * (target.vertices[hind[0]] - target.vertices[front[0]])
    welded = np.arange(len(vertices))
    welded[front] = hind[::-1]
    fused = Shape(vertices, welded[np.delete(target.triangles, faces, axis=0)])

    adjacent = np.argsort(distances)[12]
    pin = cKDTree(source.rest).query(target.rest[adjacent])[1], adjacent
    assert examples.error(engine.match(source.shape, fused, pins=[pin]), source, target) < 1.5


def test_ignored_vertices_are_never_matched_to(source, target):
    tail = source.rest[:, 1] > np.quantile(source.rest[:, 1], 0.9)
    match = engine.match(
        Shape(source.vertices, source.triangles, ignored=tail), target.shape, "fast"
    )
    assert not tail[match.corners].any()
    assert (match.reverse.confidence[tail] == 0).all()


@pytest.mark.parametrize(
    "unrelated", [trimesh.creation.torus(1, 0.3), trimesh.creation.box([1, 2, 3])]
)
def test_unrelated_shapes_are_doubtful(unrelated, source):
    assert engine.match(source.shape, Shape(unrelated.vertices, unrelated.faces), "fast").doubtful


def test_spectral_matcher_is_accurate(source, target):
    vertex = SpectralMatcher(adapt_steps=1)(source.shape, target.shape)
    assert linalg.norm(source.rest[vertex] - target.rest).mean() < 0.04 * np.ptp(source.rest[:, 1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": "great"}, "not a quality"),
        ({"pins": [[0, 10**6]]}, "has no vertex 1000000"),
        ({"pins": [0, 1]}, "pins are unreadable"),
    ],
)
def test_invalid_option_is_input_error(options, message, source, target):
    with pytest.raises(InputError, match=message):
        engine.match(source.shape, target.shape, **options)
