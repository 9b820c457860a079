"""Deform the target into a pose of the source, with piecewise constant rotations.

`goals` (n, 3) are the matched positions on the posed source, at the target's scale.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...geometry import linalg
from ...geometry.deformation_graph import DeformationGraph
from ..context import TransferContext

LIMB_RADIUS = 0.05
JOINT_RADIUS = 0.02
MOTION_RADIUS = 0.008
RIGID_ANGLE, JOINT_ANGLE = 0.15, 0.33  # the spread of the rotations around a node, in radians
MAX_JOINT_GAP = 0.3
JOINT_ITERATION_COUNT = 5


class Pose(NamedTuple):
    """The target's nodes (k, 3) and points (n, 3), in the source's frame at the target's scale."""

    nodes: Floats
    points: Floats


def solve_pose(context: TransferContext, goals: Floats) -> Pose:
    graph = context.graph
    goal_nodes = graph.restriction @ goals
    goal_edges = graph.compute_differences(goal_nodes)
    local_rotations = context.fit_rotations(goal_edges, graph.edge_vectors, JOINT_RADIUS)
    rotations = _fit_limb_rotations(context, goal_edges, local_rotations)
    solve = _build_poisson_solver(context)
    nodes = solve(goal_nodes, _rotate_edges(graph, rotations, graph.edge_vectors))

    # Creases and fused limbs remove surface from a bent joint, so joints take the source's edge
    # lengths. Limbs keep the target's.
    data_weights = graph.areas / JOINT_RADIUS**2
    mean_rotations = graph.build_solver(graph.edge_weights, data_weights)(local_rotations)
    angles = np.sqrt((3 - (mean_rotations**2).sum(axis=(1, 2))).clip(0))
    joint_weights = np.clip((angles - RIGID_ANGLE) / (JOINT_ANGLE - RIGID_ANGLE), 0, 1)
    weights = joint_weights[graph.edges].max(axis=1) * context.reliable_edge_weights
    weights /= context.edge_weights
    weights *= linalg.norm(goal_edges) < MAX_JOINT_GAP + 2 * graph.edge_lengths
    weights *= np.clip(4 * linalg.norm(goal_edges) / graph.edge_lengths - 1.6, 0, 1)  # no collapse
    smooth = graph.build_solver(context.edge_weights, data_weights)
    for _ in range(JOINT_ITERATION_COUNT):
        residuals = weights[:, None] * (goal_edges - graph.compute_differences(nodes))
        nodes += smooth(solve(np.zeros_like(nodes), residuals))

    gradients = _fit_deformation_gradients(context, rotations, nodes)
    return Pose(nodes, graph.deform_points(context.target.points, graph.nodes, nodes, gradients))


class MotionTransfer:
    """Applies the source's motion after `goals`, stretch included, to the target in `pose`.

    The difference between the two shapes is rotated with the surface and added to the source.
    """

    def __init__(self, context: TransferContext, goals: Floats, pose: Pose) -> None:
        self.context, self.goals, self.pose, graph = context, goals, pose, context.graph
        self.goal_nodes = graph.restriction @ goals
        self.goal_edges = graph.compute_differences(self.goal_nodes)
        self.edge_reliability = (context.reliable_edge_weights / graph.edge_weights)[:, None]
        posed_edges = graph.compute_differences(pose.nodes)
        self.edge_offsets = posed_edges - self.edge_reliability * self.goal_edges
        self.solve = _build_poisson_solver(context)
        offsets = pose.points - goals - graph.prolongation @ (pose.nodes - self.goal_nodes)
        self.detail_weights = context.reliability / (1 + (linalg.norm(offsets) / 0.02) ** 4)

    def compute_points(self, goals: Floats) -> Floats:
        """(n, 3) the target's points after their matched positions have moved to `goals`."""
        graph = self.context.graph
        goal_nodes = graph.restriction @ goals
        goal_edges = graph.compute_differences(goal_nodes)
        rotations = self.context.fit_rotations(goal_edges, self.goal_edges, MOTION_RADIUS)
        edge_offsets = _rotate_edges(graph, rotations, self.edge_offsets)
        nodes = self.solve(goal_nodes, self.edge_reliability * goal_edges + edge_offsets)
        detail = goals - graph.deform_points(self.goals, self.goal_nodes, goal_nodes, rotations)
        points = graph.deform_points(self.pose.points, self.pose.nodes, nodes, rotations)
        return points + self.detail_weights[:, None] * detail


def _build_poisson_solver(context: TransferContext) -> Callable[..., Floats]:
    """Solves for nodes from edge vectors. The weak data term only fixes the translation."""
    data_weights = 1e-4 * context.node_reliability * context.graph.areas
    return context.graph.build_solver(context.edge_weights, data_weights)


def _fit_limb_rotations(context: TransferContext, goal_edges: Floats, rotations: Floats) -> Floats:
    """(k, 3, 3) rotations of minimal total variation, by iteratively reweighted least squares.

    Local rotations also vary with proportions and match error. Total variation smooths those
    along a limb and keeps the joints sharp.
    """
    graph = context.graph
    for _ in range(2):
        differences = graph.compute_differences(rotations).reshape(-1, 9)
        weights = context.edge_weights / (0.1 + linalg.norm(differences) / graph.edge_lengths)
        rotations = context.fit_rotations(goal_edges, graph.edge_vectors, LIMB_RADIUS, weights)
    return rotations


def _rotate_edges(graph: DeformationGraph, rotations: Floats, vectors: Floats) -> Floats:
    sums = rotations[graph.edges[:, 0]] + rotations[graph.edges[:, 1]]
    return linalg.transform_vectors(sums, vectors) / 2


def _fit_deformation_gradients(
    context: TransferContext, rotations: Floats, nodes: Floats
) -> Floats:
    """Linear maps near `rotations` that include the stretch of `nodes`, which avoids ripples."""
    graph, rest, weights = context.graph, context.graph.edge_vectors, context.edge_weights
    gram = graph.compute_covariances(rest, rest, weights)
    covariances = graph.compute_covariances(graph.compute_differences(nodes), rest, weights)
    damping = (0.05 * np.einsum("kii->k", gram) + 1e-12)[:, None, None]
    return (covariances + damping * rotations) @ np.linalg.inv(gram + damping * np.eye(3))
