import numpy as np
from scipy.spatial.transform import Rotation

from engine import Shape, examples
from engine.render import mesh_image

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]])


def test_depth_test_and_vertical_orientation():
    near = SQUARE * [1, 0.5, 1] + [0, 0.5, 1]
    shape = Shape(np.r_[near, SQUARE], [[0, 1, 2, 3], [7, 6, 5, 4]])
    colors = np.repeat([[1.0, 0, 0], [0, 0, 1.0]], 4, axis=0)
    image = np.asarray(mesh_image.render_shape(shape, colors, np.eye(3), 50))
    assert (image[5:23, 5:45] > 100).all(axis=(0, 1)).tolist() == [True, False, False]
    assert (image[27:45, 5:45] > 100).all(axis=(0, 1)).tolist() == [False, False, True]
    assert (image[0] == 255).all()


def test_aligned_view_renders_a_rotated_shape_identically(source):
    rotated = 40 * Rotation.random(random_state=1).apply(source.vertices) + 1e5
    view, colors = mesh_image.compute_view(source.vertices, y_up=False), examples.coat(source.rest)
    for faces in (source.triangles, None):
        first = mesh_image.render_shape(Shape(source.vertices, faces), colors, view, 80)
        second = mesh_image.render_shape(
            Shape(rotated, faces), colors, mesh_image.align_view(view, source.vertices, rotated), 80
        )
        assert np.asarray(first).min() < 60
        assert np.abs(np.asarray(first, float) - np.asarray(second)).mean() < 0.1


def test_clustering_preserves_the_image(monkeypatch):
    fox = examples.fox("walk", 12_000, seed=2)
    view = mesh_image.compute_view(fox.vertices, y_up=False)
    images = []
    for max_vertex_count in (12_000, 0):
        monkeypatch.setattr(mesh_image, "MAX_RENDERED_VERTICES", max_vertex_count)
        images.append(mesh_image.render_shape(fox.shape, examples.coat(fox.rest), view, 200))
    assert 0 < np.abs(np.subtract(*images, dtype=float)).mean() < 2
