import json

import numpy as np
import pytest
import trimesh
from PIL import Image
from scipy.spatial import KDTree

from engine import InputError, Shape
from engine.evaluate import main
from engine.evaluation import metrics
from engine.evaluation.datasets import read_pairs
from engine.evaluation.protocol import Protocol, score_pair, summarize_scores


def write_fixture(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        np.savetxt(path, content, "%g")
    else:
        trimesh.Trimesh(content.vertices, content.triangles, process=False).export(path)


@pytest.fixture
def dataset_directory(tmp_path, source, target, truth):
    directory = tmp_path / "foxes"
    write_fixture(directory / "off/a.off", source)
    write_fixture(directory / "off/b.off", target)
    write_fixture(directory / "corres/a.vts", truth.vertex + 1)
    write_fixture(directory / "corres/b.vts", np.arange(len(target.vertices)) + 1)
    (directory / "pairs.tsv").write_bytes(b"\xef\xbb\xbfa\tb\ta.vts\tb.vts\r\n\r\n")
    return directory


def test_geodesic_errors_follow_edges_and_are_scale_invariant():
    # A unit square without the diagonal from 1 to 3, and an isolated vertex.
    points = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [5, 5, 5]])
    square = Shape(7 * points, [[0, 1, 2], [0, 2, 3]])
    errors = metrics.compute_geodesic_errors(square, np.array([0, 0, 0, 0]), np.array([0, 1, 2, 4]))
    assert errors == pytest.approx([0, 100, 100 * 2**0.5, 200])
    assert metrics.compute_geodesic_errors(
        square, np.array([1]), np.array([3]), 900
    ) == pytest.approx([200])
    assert metrics.compute_pck(np.array([0, 5, 10, 11]))[[0, 19, 20, 39]].tolist() == [
        0.25,
        0.25,
        0.5,
        0.75,
    ]


def test_protocol_preserves_geometry_and_hides_vertex_order(dataset_directory):
    (dataset_directory / "pairs.tsv").write_text("b\tb\tb.vts\tb.vts\n")
    (pair,) = read_pairs(dataset_directory)

    def match_by_radius(source, target):
        assert (
            source.is_cloud and np.ptp(target.vertices) > 30 * np.ptp(source.vertices, axis=0).max()
        )
        radii = [np.linalg.norm(s.vertices - s.vertices.mean(0), axis=1) for s in (source, target)]
        return KDTree(radii[0][:, None]).query(radii[1][:, None] / 100)[1], None

    protocol = Protocol(rotate=True, clouds=True, target_scale=100)
    correct = summarize_scores("", [score_pair(pair, match_by_radius, protocol)])
    incorrect = summarize_scores(
        "", [score_pair(pair, lambda s, _: (np.arange(len(s.vertices)), None), protocol)]
    )
    assert (correct["error"], correct["auc"], correct["torn"], correct["failed"]) == (0, 1, 0, 0)
    assert incorrect["failed"] == 1 and incorrect["torn"] > 50 and incorrect["auc"] < 0.1


@pytest.mark.parametrize("is_original_layout", [False, True])
def test_shrec16_layouts(tmp_path, source, target, truth, is_original_layout):
    subdirectory = "" if is_original_layout else "off"
    write_fixture(tmp_path / "null" / subdirectory / "fox.off", source)
    write_fixture(tmp_path / "cuts" / subdirectory / "cuts_fox_shape_1.off", target)
    if is_original_layout:
        write_fixture(
            tmp_path / "cuts/cuts_fox_shape_1.baryc_gt", np.c_[truth.face + 1, truth.barycentric]
        )
    else:
        write_fixture(tmp_path / "cuts/corres/cuts_fox_shape_1.vts", truth.vertex + 1)
    (pair,) = read_pairs(tmp_path / "cuts")
    assert pair.source.stem == "fox"
    assert (pair.load_shapes()[2] == np.c_[truth.vertex, np.arange(len(truth.vertex))]).all()


def test_shrec19_layout(tmp_path, source, target, truth):
    write_fixture(tmp_path / "off/1.off", source)
    write_fixture(tmp_path / "off/12.off", target)
    for name in ("1_12", "1_40"):
        write_fixture(tmp_path / f"corres/{name}.map", truth.reverse.vertex + 1)
    (pair,) = read_pairs(tmp_path)
    assert (pair.source.stem, pair.target.stem) == ("1", "12")
    assert (
        pair.load_shapes()[2] == np.c_[np.arange(len(source.vertices)), truth.reverse.vertex]
    ).all()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("pairs.tsv", "", "no test pairs"),
        ("pairs.tsv", "a b a.vts b.vts", "Line 1"),
        ("pairs.tsv", "a\tc\ta.vts\tb.vts", "c.off"),
        ("corres/a.vts", "0\n1\n", "from 1 to 2000"),
        ("corres/a.vts", "1\n2\n", "2 points"),
    ],
)
def test_invalid_dataset_raises_input_error(dataset_directory, name, content, message):
    (dataset_directory / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_pairs(dataset_directory)[0].load_shapes()


@pytest.mark.parametrize(("method", "max_error"), [("--quality=fast", 4), ("--paper=0", 10)])
def test_command_writes_table_json_and_plots(dataset_directory, capsys, method, max_error):
    main([str(dataset_directory), "--rotate", method, "-o", str(dataset_directory / "out")])
    (summary,) = json.loads((dataset_directory / "out/scores.json").read_text())["sets"]
    assert 0 < summary["error"] < max_error
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == [
        "foxes",
        "1",
        f"{summary['error']:.2f}",
    ]
    with pytest.raises(SystemExit, match="--overwrite"):
        main([str(dataset_directory), "-o", str(dataset_directory / "out")])
    for name in ("pck.png", "errors-foxes.png"):
        assert np.asarray(Image.open(dataset_directory / "out" / name)).std() > 10
