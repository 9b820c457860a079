"""Register a pair coarsely under several hypotheses, and select the most probable one."""

from operator import attrgetter
from typing import NamedTuple

import torch
from scipy.special import expit
from torch import Tensor

from ...core.match import GOOD_SCORE
from ...core.progress import ProgressCallback
from ...geometry import linalg, mesh
from ...geometry.device_ops import compute_mean, norm, upload
from ...registration import rigid
from ...registration.arap import ArapGraph, OrientedPoints
from ...registration.coarse import CoarseRegistration
from ...registration.constraints import PinConstraints
from ...registration.deformable_shape import Landmarks
from ...registration.deformation import Deformation
from ..affinity import PairAffinity
from ..confidence import RANKING_WEIGHTS, compute_log_odds, measure_registration
from . import priors
from .placement import compute_placement_priors

CONFIDENT_SCORE = 0.9  # above this, no other hypothesis is tested and the model is not adapted
# A pin corrects its neighborhood. The global radius is only for a network that is wrong at large:
# on a hand that is fused to the chest, it would map the chest to the arm.
LOCAL_PIN_RADIUS, GLOBAL_PIN_RADIUS = 0.04, 0.3
PIN_VIOLATION_WEIGHT = 7.0
REFLECTION_LOG_PRIOR = -3.0  # by chance, a pose can fit the mirror image better by about 2
SEPARATE_BODY_DISTANCE = 0.08
MIN_TORN_STRAIN, MIN_TORN_DISTANCE = 0.23, 0.03
MAX_PLACEMENT_AREA_RATIO, PLACEMENT_FEATURE_WEIGHT = 0.7, 0.2
MIN_PLACEMENT_AGREEMENT = 0.75
MAX_ISOMETRY_DISTANCE, MAX_ISOMETRY_STRAIN, ISOMETRY_LOG_ODDS = 0.02, 0.15, 2.0


class Hypothesis(NamedTuple):
    logits: Tensor
    log_prior: float = 0.0
    reflected: bool = False


class Solution(NamedTuple):
    deformation: Deformation
    reflected: bool
    log_posterior: float
    score: float
    statistics: list[float]


class HypothesisSearch:
    def __init__(
        self, affinity: PairAffinity, pins: tuple[Landmarks, Landmarks], progress: ProgressCallback
    ) -> None:
        """`pins` are those of the moving and of the fixed shape."""
        self.affinity, self.pins, self.progress = affinity, pins, progress
        self.penalty = self._compute_penalty(LOCAL_PIN_RADIUS) if len(pins[0].samples) else None

    def find_best(self, flip: bool) -> Solution:
        get_posterior = attrgetter("log_posterior")
        if self.penalty is not None:
            return max(self.test(self._propose_with_pins(flip, self.penalty)), key=get_posterior)
        *others, best = sorted(self._search_without_pins(), key=get_posterior)
        if not flip:
            return best
        # A flip also undoes a reflection that the search itself selected.
        flipped = (
            others
            if best.reflected
            else self.test([Hypothesis(self.affinity.get_logits(True), 0, True)])
        )
        return max(flipped, key=get_posterior)

    def test(self, hypotheses: list[Hypothesis]) -> list[Solution]:
        """Register all hypotheses as one batch."""
        if not hypotheses:
            return []
        affinity, moving, relation = self.affinity, self.affinity.moving, self.affinity.relation
        logits, log_priors, reflected = zip(*hypotheses, strict=True)
        count, device = len(hypotheses), moving.device
        graph = moving.coarse if count == 1 else ArapGraph([moving.coarse_patches] * count, device)
        fixed = OrientedPoints.from_patches(
            [affinity.get_fixed(flag).coarse_patches for flag in reflected], device
        )
        flexibility = torch.full((count, 1, 1), relation.flexibility, device=device)
        pins = PinConstraints.create(moving, self.pins, False, reflected)
        registration = CoarseRegistration(graph, fixed, relation.is_partial, flexibility, pins)
        deformation = registration.register(torch.stack(logits), affinity.preset.coarse_iterations)
        similarity = torch.stack([affinity.get_similarity(flag) for flag in reflected])
        statistics, point_map = measure_registration(
            deformation, graph, fixed, similarity, relation.area_ratio, flexibility
        )
        log_odds, posteriors = (
            compute_log_odds(statistics),
            compute_log_odds(statistics, RANKING_WEIGHTS),
        )
        if relation.is_isospectral:  # an isometry exists, and is correct whatever the features say
            distance, strain = statistics[:, 1], statistics[:, 2]
            is_isometry = (distance < MAX_ISOMETRY_DISTANCE) & (strain < MAX_ISOMETRY_STRAIN)
            log_odds = torch.where(is_isometry, log_odds.clamp(min=ISOMETRY_LOG_ODDS), log_odds)
            is_torn = (strain > MIN_TORN_STRAIN) | (distance > MIN_TORN_DISTANCE)
            log_odds = torch.where(is_torn, log_odds.clamp(max=-0.5), log_odds)
        if self.penalty is not None:
            violations = self.penalty.gather(0, point_map).mean(dim=1) / len(self.pins[0].samples)
            posteriors = posteriors - PIN_VIOLATION_WEIGHT * violations
        rows = torch.column_stack([posteriors, log_odds, statistics]).tolist()
        return [
            Solution(
                deformation.select(index),
                reflected[index],
                row[0] + log_priors[index],
                float(expit(row[1])),
                row[2:],
            )
            for index, row in enumerate(rows)
        ]

    def _search_without_pins(self) -> list[Solution]:
        affinity, logits = self.affinity, self.affinity.get_logits(False)
        moving, fixed, preset = affinity.moving, affinity.fixed, affinity.preset
        [first] = self.test([Hypothesis(logits)])
        is_uncertain = first.score < CONFIDENT_SCORE or preset.exhaustive
        hypotheses = self._propose_alignments(logits, first.deformation, is_uncertain)
        has_bodies = (
            mesh.compute_edge_lengths(moving.proxy.points, moving.proxy.edges).max()
            > SEPARATE_BODY_DISTANCE
        )
        if has_bodies and rigid.are_near(moving.host, fixed.host):
            in_place = priors.transform_samples(
                moving, rigid.get_identity_transform(moving.host, fixed.host)
            )
            prior = priors.compute_alignment_prior(
                in_place, fixed.coarse.rest, priors.POSITION_RADIUS
            )
            hypotheses.append(Hypothesis(logits + prior, 1.0))
        elif is_uncertain or has_bodies:
            hypotheses.append(
                Hypothesis(
                    logits + priors.compute_orientation_prior(moving, fixed), float(has_bodies)
                )
            )
        if is_uncertain and preset.adaptation_steps:
            adapted = affinity.get_logits(
                False, True, lambda done: self.progress("Adapting", 0.5 + 0.2 * done)
            )
            hypotheses.append(Hypothesis(adapted))
        solutions = [first, *self.test(hypotheses)]
        if max(solution.score for solution in solutions) < GOOD_SCORE:
            # A left hand fits a right hand only when it is reflected.
            hypotheses = [Hypothesis(affinity.get_logits(True), REFLECTION_LOG_PRIOR, True)]
            if affinity.relation.is_isospectral:
                hypotheses += map(Hypothesis, priors.compute_isometry_priors(moving, fixed))
            if affinity.relation.area_ratio < MAX_PLACEMENT_AREA_RATIO:
                hypotheses += self._propose_placements(logits)
            solutions += self.test(hypotheses)
        return solutions

    def _propose_placements(self, logits: Tensor) -> list[Hypothesis]:
        """None if the best one confirms the features, which are then more precise."""
        affinity, moving = self.affinity, self.affinity.moving
        placements = compute_placement_priors(moving, affinity.fixed, affinity.relation.area_ratio)
        first, second = (
            moving.coarse.rest.points[0, x.argmax(0)] for x in (logits, placements[0][0])
        )
        if (norm(first - second) < 0.08).float().mean() > MIN_PLACEMENT_AGREEMENT:
            return []
        return [
            Hypothesis(PLACEMENT_FEATURE_WEIGHT * logits + prior, log_prior)
            for prior, log_prior in placements
        ]

    def _propose_alignments(
        self, logits: Tensor, first: Deformation, is_uncertain: bool
    ) -> list[Hypothesis]:
        """On a nearly symmetric shape, how the shapes stand is more reliable than the features."""
        moving, fixed = self.affinity.moving, self.affinity.fixed
        poses = [(pose, 2.0) for pose in rigid.align_as_placed(moving.host, fixed.host)]
        if not poses and is_uncertain:
            poses = [(pose, -0.2) for pose in rigid.align_principal_axes(moving.host, fixed.host)]
        hypotheses = []
        for pose, log_prior in poses:
            aligned = priors.transform_samples(moving, pose)
            agrees = (norm(first.points - aligned.points) < 0.08).float()
            # Features that agree with the alignment locate the limbs better than it does.
            if compute_mean(agrees, first.inlier_weights) <= 0.6:
                hypotheses.append(
                    Hypothesis(
                        logits + priors.compute_alignment_prior(aligned, fixed.coarse.rest),
                        log_prior,
                    )
                )
        return hypotheses

    def _propose_with_pins(self, flip: bool, penalty: Tensor) -> list[Hypothesis]:
        """Pins take precedence over both `flip` and the network's left and right."""
        affinity, logits = self.affinity, self.affinity.get_logits(flip)
        predicted = (
            logits[:, upload(self.pins[1].samples, logits.device)].argmax(dim=0).cpu().numpy()
        )
        agrees = (
            linalg.norm(affinity.moving.proxy.points[predicted] - self.pins[0].positions).max()
            < 0.07
        )
        if (
            agrees and not flip
        ):  # the pins confirm the network, so they only constrain their vertices
            return [
                Hypothesis(logits, 1.0),
                Hypothesis(logits - penalty),
                Hypothesis(logits - self._compute_penalty(GLOBAL_PIN_RADIUS), -1.0),
            ]
        return [
            Hypothesis(logits - penalty, 0, flip),
            Hypothesis(logits - self._compute_penalty(GLOBAL_PIN_RADIUS), -1.0, flip),
            Hypothesis(
                affinity.get_logits(not flip) - penalty,
                REFLECTION_LOG_PRIOR if agrees or not flip else 1.5,
                not flip,
            ),
            Hypothesis(affinity.get_logits(True) - penalty, -1.2),
        ]

    def _compute_penalty(self, radius: float) -> Tensor:
        shapes = self.affinity.moving, self.affinity.fixed
        return priors.compute_pin_penalty(
            shapes, self.pins, radius, self.affinity.relation.area_ratio
        )
