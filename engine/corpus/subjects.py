"""Posed, labeled surfaces of every kind that the corpus holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints
from ..geometry import linalg, mesh, topology
from .assets.library import HUMAN, AssetLibrary, compute_own_labels
from .characters import animals, clothing, proportions, segments, variation
from .characters.human_poses import HumanPoser
from .characters.procedural import create_procedural_rig
from .characters.shells import Assembly, create_capsule, create_superellipsoid
from .characters.skeleton import FINGERS, HAND
from .rig import Rig

QUADRUPED = "quadruped"
# The bone at the center, its offset, the range of radii, and the root of a typical crop's area.
CLOSE_UPS = {
    "hand": ("finger3-1.L", (0, 0, 0), (0.08, 0.16), 0.17),
    "foot": ("toe3-1.L", (0, 0.03, 0), (0.11, 0.2), 0.22),
    "head": ("head", (0, -0.03, 0.03), (0.11, 0.28), 0.31),
    "face": ("head", (0, -0.085, 0.01), (0.05, 0.1), 0.15),
}
MUZZLE_SIZE = 0.3
CROP_MARGIN = 1.2


@dataclass(frozen=True, eq=False)
class Subject:
    group: str
    """Subjects of one group share the first six label columns."""
    family: str
    """Subjects of one family share the last six. Empty if there is no family."""
    points: Floats
    triangles: Ints
    labels: Floats
    """(n, 12) position and normal on the group's rest shape, then on the family's."""
    crop_distances: Floats | None = None
    """(n,) for a close-up, which ends where this is 1."""


def generate_subjects(
    kind: str, library: AssetLibrary, rng: np.random.Generator
) -> Iterator[Subject]:
    """Subjects without end. Procedural and hybrid creatures are poses of one new identity."""
    if kind in ("procedural", "hybrid"):
        if kind == "procedural":
            rig = create_procedural_rig(rng)
        else:
            animal = library.get_rig(rng.choice(library.quadrupeds))[0]
            rig = animals.create_hybrid(animal, library.sample_body(rng), library.skeleton, rng)
        name, labels = f"{kind}{rng.integers(10**9):09}", compute_own_labels(rig)
        while True:
            yield _pose_creature(name, "", Assembly(rig), labels, 0.08, rng)
    while True:
        if kind in CLOSE_UPS:
            yield _sample_close_up(kind, library, rng)
        elif kind in ("humanoid", "creature", "quadruped", "quadruped_fragment", "muzzle"):
            yield _sample_creature(kind, library, rng)
        else:
            yield _sample_human(kind, library, rng)


def _pose_creature(
    name: str,
    family: str,
    assembly: Assembly,
    labels: Floats,
    variety: float,
    rng: np.random.Generator,
) -> Subject:
    stretch = variation.sample_proportions(assembly.body, rng.uniform(0.2, 1) * variety, rng)
    pose = variation.sample_pose(assembly.body, rng)
    assembly.body = variation.perturb_surface(assembly.body, 1.0, rng)
    if rng.random() < 0.4:
        assembly.body = variation.inflate_surface(assembly.body, rng.uniform(0.002, 0.014))
    rig, labels = assembly.merge(labels)
    return Subject(name, family, rig.deform(pose @ stretch).points, rig.triangles, labels)


def _sample_creature(kind: str, library: AssetLibrary, rng: np.random.Generator) -> Subject:
    names, family = {
        "humanoid": (library.humanoids, HUMAN),
        "creature": (library.creatures, ""),
    }.get(kind, (library.quadrupeds, QUADRUPED))
    name = str(rng.choice(names))
    rig, labels = library.get_rig(name)
    if family == QUADRUPED and rng.random() < 0.35:
        rig = animals.vary_tail(rig, rng)
    is_decorated = kind == "quadruped" and rng.random() < 0.3
    assembly = animals.decorate_quadruped(rig, rng) if is_decorated else Assembly(rig)
    subject = _pose_creature(name, family, assembly, labels, 0.32, rng)
    if kind != "muzzle":
        return subject
    distances = linalg.norm(rig.points - rig.points[animals.find_nose(rig)]) / rng.uniform(
        0.13, 0.3
    )
    return _crop_subject(
        replace(subject, group=f"{name} {kind}", family=kind), distances, (MUZZLE_SIZE,) * 2
    )


def _sample_human(kind: str, library: AssetLibrary, rng: np.random.Generator) -> Subject:
    skeleton, body = library.skeleton, library.sample_body(rng)
    is_naked = kind in ("person", "contact", "person_fragment")
    if is_naked and rng.random() < 0.4:
        body = proportions.fatten_body(body, skeleton, rng)
    poser = HumanPoser(body, skeleton, rng)
    if is_naked:
        pose = poser.sample_contact_pose() if kind == "contact" else poser.sample_action_pose()
        pose = pose @ variation.sample_proportions(body, rng.choice([0.02, 0.05, 0.15]), rng)
        assembly = Assembly(variation.perturb_surface(body, rng.choice([0.1, 0.4, 0.8]), rng))
    else:
        is_bind_pose = rng.random() < (0.5 if kind == "dressed" else 0.7)
        pose = poser.sample_bind_pose() if is_bind_pose else poser.sample_action_pose()
        assembly = _design_character(kind, body, library, rng)
    rig, labels = assembly.merge(library.get_rig(HUMAN)[1])
    return Subject(HUMAN, HUMAN, rig.deform(pose).points, rig.triangles, labels)


def _design_character(
    kind: str, body: Rig, library: AssetLibrary, rng: np.random.Generator
) -> Assembly:
    skeleton, is_realistic = library.skeleton, kind == "dressed"
    has_head = kind != "robot" or rng.random() < 0.65
    strength = rng.uniform(*{"dressed": (0, 0.4), "robot": (0.1, 0.9)}.get(kind, (0.55, 1)))
    if kind == "plush":
        body = proportions.stylize_plush(body, skeleton, rng)
    else:
        body = proportions.stylize_body(body, skeleton, strength, rng, has_head)
    if rng.random() < (0.15 if is_realistic else 0.75):
        body = proportions.round_head(body, skeleton, rng)
    if kind in ("toy", "plush", "robot"):
        assembly = Assembly(body)
        segments.replace_body(assembly, skeleton, kind == "robot", rng)
    else:
        assembly = Assembly(clothing.add_tight_garments(body, skeleton, rng))
        if rng.random() < 0.7:
            segments.replace_segments(assembly, skeleton, ("foot",), "hull", 1, rng)
        if rng.random() < (0.08 if is_realistic else 0.45):
            style: segments.Style = "hull" if rng.random() < 0.4 else "ellipsoid"
            segments.replace_segments(assembly, skeleton, HAND, style, rng.uniform(0.6, 1), rng)
    if kind in ("dressed", "cartoon") or rng.random() < (0.25 if kind == "plush" else 0.5):
        clothing.add_body_accessories(assembly, skeleton, 0.04 if is_realistic else 0.2, rng)
    if has_head:
        animal_probability = {"dressed": 0.06, "plush": 0.85}.get(kind, 0.55)
        clothing.add_head_accessories(assembly, skeleton, animal_probability, rng)
    return assembly


def _sample_close_up(kind: str, library: AssetLibrary, rng: np.random.Generator) -> Subject:
    skeleton, body = library.skeleton, library.sample_body(rng)
    poser = HumanPoser(body, skeleton, rng)
    is_facial = kind in ("head", "face")
    pose = poser.sample_neck_pose() if is_facial else poser.sample_hand_pose()
    pose = pose @ variation.sample_proportions(body, rng.choice([0.03, 0.1, 0.2]), rng)
    if is_facial:
        body = proportions.stylize_face(
            body.with_points(body.points + library.sample_expression(rng)), rng
        )
    else:
        body = proportions.stylize_hands(body, skeleton, rng)
    body = body.with_points(body.smooth_values(body.points, rng.choice([0, 0, 2, 6])))
    if kind == "head" and rng.random() < 0.15:
        body = proportions.round_head(body, skeleton, rng)
    if not is_facial:
        body = body.with_points(body.points + rng.choice([0, 0.001, 0.002]) * body.normals)
    assembly = Assembly(body)
    _add_close_up_shells(kind, assembly, library, rng)

    reference, labels = library.get_rig(HUMAN)
    rig, labels = assembly.merge(labels)
    bone, offset, radii, size = CLOSE_UPS[kind]
    center = reference.joints[skeleton.index[bone]] + offset + rng.normal(0, 0.03 * size, 3)
    distances = linalg.norm(labels[:, :3] - center) / variation.sample_log_uniform(rng, *radii)
    if not is_facial:
        distances[labels[:, 0] < (0.22 if kind == "hand" else 0)] = (
            np.inf
        )  # the hip, or the other foot
    subject = Subject(kind, HUMAN, rig.deform(pose).points, rig.triangles, labels)
    return _crop_subject(subject, distances, (size, 1.0))


def _add_close_up_shells(
    kind: str, assembly: Assembly, library: AssetLibrary, rng: np.random.Generator
) -> None:
    skeleton = library.skeleton

    def get_joint(name: str) -> Floats:
        return assembly.body.joints[skeleton.index[name]]

    if kind == "foot" and rng.random() < 0.6:
        segments.replace_segments(assembly, skeleton, ("foot",), "hull", 1, rng)
    if kind == "hand" and rng.random() < 0.3:  # fingers as separate shells
        exponent = rng.uniform(0.4, 1)
        for finger in FINGERS:
            segments.replace_segments(assembly, skeleton, (finger,), "capsule", exponent, rng)
    if kind == "hand" and rng.random() < 0.3:  # cuff
        wrist, radius = get_joint("wrist.L"), rng.uniform(0.024, 0.04)
        start, end = wrist + np.outer(
            [rng.uniform(0.1, 0.3), 0.6], get_joint("lowerarm01.L") - wrist
        )
        cuff = create_capsule(start, end, (radius, radius), 0.5)
        assembly.add(cuff, skeleton.select_vertices("lowerarm"))
    if kind in ("head", "face") and rng.random() < 0.75:
        eyeball = create_superellipsoid(get_joint("eye.L"), 0.0105)
        assembly.add_pair(eyeball, skeleton.select_vertices("head"))
    if kind == "head" and rng.random() < 0.4:
        clothing.add_head_accessories(assembly, skeleton, 0.1, rng)


def _crop_subject(subject: Subject, distances: Floats, sizes: tuple[float, float]) -> Subject:
    """Keep a margin for remeshing, and divide the group's and family's positions by `sizes`."""
    inside = (distances < CROP_MARGIN)[subject.triangles].all(axis=1)
    used, triangles = topology.remove_unreferenced(subject.triangles[inside], len(distances))
    labels = subject.labels[used] / np.repeat([sizes[0], 1, sizes[1], 1], 3)
    return Subject(
        subject.group, subject.family, subject.points[used], triangles, labels, distances[used]
    )


def normalize_subject(subject: Subject) -> Subject:
    area = mesh.compute_total_area(subject.points, subject.triangles)
    return replace(subject, points=subject.points / np.sqrt(area))
