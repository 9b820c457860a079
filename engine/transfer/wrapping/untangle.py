"""Remove the inverted faces of a wrapped mesh by a penalty method."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix, diags
from threadpoolctl import threadpool_limits

from ...core.arrays import Bools, Floats, Ints
from ...geometry import linalg, mesh, topology
from .target_surface import TargetSurface

ITERATION_COUNT, MAX_EVALUATION_COUNT = 14, 60
INITIAL_PENALTY, PENALTY_GROWTH = 3.0, 2.2
MIN_AREA_RATIO = 0.45  # of a face's area projected onto the surface to its rest area
MIN_NORMAL_COSINE = 0.03
SURFACE_WEIGHT, SURFACE_KERNEL_RADIUS = 0.1, 0.004
MAX_REMAINING_FRACTION, MAX_SMALL_FOLD_SIZE = 0.4, 4
MAX_INVERTED_COUNT = 2000
FACE_BUDGET = 25_000  # summed over the iterations
TOLERATED_FRACTION = 0.001  # of all faces


@dataclass(frozen=True, eq=False)
class UntangleProblem:
    """A mesh or submesh with the winding of `surface`. A fold is connected inverted faces."""

    rest_points: Floats
    """(n, 3) before projection onto the surface."""
    triangles: Ints
    is_projected: Bools
    """(n,) the points that belong on the surface."""
    surface: TargetSurface

    def test_inversion(self, points: Floats, faces: Ints) -> tuple[Bools, Floats]:
        """Whether each of `faces` is inverted, and the surface normal under it."""
        triangles = self.triangles[faces]
        normals = linalg.normalize(mesh.compute_area_vectors(points, triangles))
        up = self.surface.find_normals(mesh.compute_centroids(points, triangles), normals)
        return linalg.dot(normals, up) < MIN_NORMAL_COSINE, up

    def find_inverted_faces(self, points: Floats, up: Floats) -> Ints:
        """Among the projected faces. `up` (n, 3) are the surface normals at `points`."""
        normals = linalg.normalize(mesh.compute_area_vectors(points, self.triangles))
        is_tilted = np.any([linalg.dot(normals, up[index]) < 0.5 for index in self.triangles.T], 0)
        faces = np.flatnonzero(is_tilted & self.is_projected[self.triangles].all(axis=1))
        return faces[self.test_inversion(points, faces)[0]]

    def label_points(self, faces: Ints) -> Ints:
        """(n,) the connected components that `faces` induce."""
        edges = topology.get_half_edges(self.triangles[faces])
        return topology.label_components(edges, len(self.rest_points))

    def label_faces(self, faces: Ints) -> Ints:
        return self.label_points(faces)[self.triangles[faces, 0]]

    def mark_points(self, faces: Ints) -> Bools:
        return np.bincount(self.triangles[faces].ravel(), minlength=len(self.rest_points)) > 0

    def dilate_faces(self, faces: Ints, ring_count: int) -> tuple[Ints, Bools]:
        """The faces within `ring_count` rings, and (n,) the points interior to them."""
        for _ in range(ring_count):
            is_interior = self.mark_points(faces)
            faces = np.flatnonzero(is_interior[self.triangles].any(axis=1))
        return faces, is_interior

    def extract_submesh(self, faces: Ints) -> tuple["UntangleProblem", Ints]:
        """The problem on `faces`, and the indices of its points."""
        used, triangles = topology.remove_unreferenced(self.triangles[faces], len(self.rest_points))
        arrays = self.rest_points[used], triangles, self.is_projected[used]
        return UntangleProblem(*arrays, self.surface), used


def untangle_mesh(problem: UntangleProblem, points: Floats, inverted: Ints) -> tuple[Floats, Bools]:
    """(n, 3) `points` with the `inverted` faces repaired, and (n,) those of remaining folds."""
    is_penalized = problem.is_projected[problem.triangles].all(axis=1)
    inverted = inverted[is_penalized[inverted]]
    # Small folds first, so that the cost is bounded on any mesh.
    folds = problem.label_faces(inverted)
    order = np.lexsort((folds, np.bincount(folds)[folds]))
    selected, skipped = np.split(inverted[order], [MAX_INVERTED_COUNT])
    is_penalized[skipped] = False

    region = problem.dilate_faces(selected, 12)[0]
    submesh, used = problem.extract_submesh(region)
    points, remaining = points.copy(), np.searchsorted(region, selected)
    tolerated_count = TOLERATED_FRACTION * len(is_penalized)
    # L-BFGS makes many small matrix products, which are several times slower on more threads.
    with threadpool_limits(1, "blas"):
        for _ in range(2):
            points[used], remaining = _run_penalty_method(
                submesh, points[used], remaining, is_penalized[region], tolerated_count
            )
            if len(remaining) <= tolerated_count:
                break
    folds = problem.label_faces(region[remaining])
    unresolved = region[remaining][np.bincount(folds)[folds] > MAX_SMALL_FOLD_SIZE]
    return points, problem.mark_points(np.r_[skipped, unresolved])


def _run_penalty_method(
    problem: UntangleProblem, start: Floats, initial: Ints, is_penalized: Bools, tolerated: float
) -> tuple[Floats, Ints]:
    """Raise the penalty of inverted faces. Returns the best points and their inverted faces.

    A patch's result is accepted only if most of its `initial` inversions are gone, since a high
    penalty distorts it.
    """
    points, best_points, inverted, remaining = start.copy(), start.copy(), initial, initial
    penalties, up = INITIAL_PENALTY * is_penalized, np.zeros(problem.triangles.shape)
    first, face_count = problem.triangles[:, 0], 0
    for iteration in range(ITERATION_COUNT):
        has_converged = len(inverted) == 0 or (iteration > 1 and len(remaining) <= tolerated)
        if has_converged or face_count > FACE_BUDGET:
            break
        penalties[inverted] *= PENALTY_GROWTH
        region, is_free = problem.dilate_faces(inverted, 3 + iteration // 4)
        # A moving average, because the closest side of a thin part alternates between iterations.
        up[region] = linalg.normalize(up[region] / 2 + problem.test_inversion(points, region)[1])
        submesh, used = problem.extract_submesh(region)
        face_count += len(region)
        points[used] = _minimize_energy(
            submesh, points[used], start[used], is_free[used], up[region], penalties[region]
        )
        region = region[is_penalized[region]]
        inverted = region[problem.test_inversion(points, region)[0]]

        patches = problem.label_points(np.flatnonzero(up.any(axis=1)))
        count, best_count, initial_count = (
            np.bincount(patches[first[faces]], minlength=len(patches))
            for faces in (inverted, remaining, initial)
        )
        limit = MAX_REMAINING_FRACTION * initial_count + MAX_SMALL_FOLD_SIZE
        improved = ((count < best_count) & (count <= limit))[patches]
        best_points[improved] = points[improved]
        unchanged = remaining[~improved[first[remaining]]]
        remaining = np.r_[inverted[improved[first[inverted]]], unchanged]
    return best_points, remaining


def _minimize_energy(
    problem: UntangleProblem,
    points: Floats,
    start: Floats,
    is_free: Bools,
    up: Floats,
    penalties: Floats,
) -> Floats:
    """Minimize the strain from `start`, the distance to the surface and the lack of signed area."""
    triangles, rest = problem.triangles, problem.rest_points
    up = up / (linalg.norm(mesh.compute_area_vectors(rest, triangles)) + 1e-12)[:, None]
    edges = topology.get_edges(triangles)
    lengths = mesh.compute_edge_lengths(rest, edges)
    lengths += 0.2 * np.median(lengths) + 1e-9
    strain = diags(1 / lengths) @ topology.build_incidence_matrix(edges, len(points))
    stiffness = csr_matrix(strain.T @ strain)
    preconditioner = (is_free / np.sqrt(stiffness.diagonal()))[:, None]
    point_normals = mesh.compute_normals_and_areas(points, triangles)[0]
    closest, normals, _ = problem.surface.project_points(points, point_normals)
    weights = SURFACE_WEIGHT * problem.is_projected * stiffness.diagonal()
    weights /= 1 + (linalg.norm(closest - points) / SURFACE_KERNEL_RADIUS) ** 2

    def compute_energy(steps: Floats) -> tuple[float, Floats]:
        moved = points + preconditioner * steps.reshape(-1, 3)
        gradient, heights = stiffness @ (moved - start), linalg.dot(moved - closest, normals)
        corners = moved.take(triangles, axis=0)
        opposite = corners[:, [1, 2, 0]] - corners[:, [2, 0, 1]]
        deficits = MIN_AREA_RATIO - linalg.dot(np.cross(opposite[:, 0], opposite[:, 1]), up) / 2
        active = np.flatnonzero(deficits > 0)
        pressure = penalties[active] * deficits[active]
        energy = np.vdot(gradient, moved - start) + weights @ heights**2
        forces = np.cross(opposite[active], (pressure[:, None] * up[active] / 2)[:, None])
        gradient += (weights * heights)[:, None] * normals
        gradient -= linalg.segment_sum(triangles[active].ravel(), forces.reshape(-1, 3), len(moved))
        return energy + pressure @ deficits[active], (2 * preconditioner * gradient).ravel()

    options, zeros = {"maxfun": MAX_EVALUATION_COUNT, "maxcor": 5}, np.zeros(points.size)
    result = minimize(compute_energy, zeros, jac=True, method="L-BFGS-B", options=options)
    return points + preconditioner * result.x.reshape(-1, 3)
