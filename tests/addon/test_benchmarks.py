import pytest

from benchmarks.__main__ import CHARACTER_CASES, FEATURES, TARGETS, Case, format_row, run_case
from benchmarks.timing import characters, command, measure
from benchmarks.timing.case import load_cases
from engine import files


def test_every_listed_case_exists():
    for interface, features in FEATURES.items():
        assert set(load_cases(interface)) == set(features)
    assert all(case.feature in FEATURES[case.interface] for case in TARGETS)
    assert {case[:2] for case in CHARACTER_CASES} == {
        (interface, feature) for interface, cases in characters.CASES.items() for feature in cases
    }


@pytest.mark.parametrize("extension", command.FORMATS)
def test_benchmark_files_have_the_surface_of_the_mesh(tmp_path, source, extension):
    path = tmp_path / f"fox.{extension}"
    command.write_mesh(path, files.Mesh.from_faces(source.vertices, source.triangles))
    shape = files.read(path).shape
    if extension == "xyz":
        assert shape.vertices == pytest.approx(source.vertices, abs=1e-6)
    else:
        expected = source.vertices[source.triangles]
        assert shape.vertices[shape.triangles] == pytest.approx(expected, abs=1e-6)


def test_command_case_separates_the_overhead_from_the_api(tmp_path):
    metrics = run_case(Case("command", "fast", 500, extension="ply"), tmp_path, timeout=600)
    assert min(metrics["stages"].values()) > 0
    assert sum(metrics["stages"].values()) == pytest.approx(metrics["seconds"])


def test_time_is_attributed_to_the_current_stage(monkeypatch):
    monkeypatch.setattr(
        measure, "time", type("Clock", (), {"perf_counter": iter([0, 1, 3, 7, 15]).__next__})
    )
    metrics, _ = measure.time_call(lambda progress: [progress(stage, 0) for stage in "aba"])
    assert (metrics["seconds"], metrics["stages"]) == (15, {"a": 10, "b": 4})


def test_case_runs_in_subprocess_and_is_formatted(tmp_path):
    case = Case("rivals", "data_transfer", 500)
    metrics = run_case(case, tmp_path, timeout=600)
    assert 1 < metrics["error"] < 10  # the nearest surface is wrong wherever the poses differ
    cells = format_row(case, metrics, unit=metrics["seconds"] / 3).split(" | ")
    assert float(cells[3]) == pytest.approx(3)
