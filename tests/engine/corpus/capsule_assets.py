"""An asset file without `anny` or Blender: a human of capsules, and the example fox."""

import numpy as np
from scipy.sparse import csr_matrix

from engine import examples
from engine.corpus.assets.library import HUMAN, QUADRUPED_LABELS, pack_rig
from engine.corpus.characters.shells import create_capsule
from engine.corpus.rig import MIRROR, Rig, build_rig

SPINE = ["root", *(f"spine0{number}" for number in range(5, 0, -1)), "neck01", "neck02"]
LEG = ["upperleg01", "upperleg02", "lowerleg01", "lowerleg02", "foot", "toe3-1"]
ARM = ["clavicle", "shoulder01", "upperarm01", "upperarm02", "lowerarm01", "lowerarm02", "wrist"]


def create_capsule_human():
    bones = {}

    def add_chain(names, parent, start, end, radius):
        joints = np.linspace(start, end, len(names) + 1)
        for index, name in enumerate(names):
            bones[name] = parent, joints[index], joints[index + 1], radius
            parent = name

    def add_pair(names, parent, start, end, radius):
        for side, sign in ((".L", 1), (".R", MIRROR)):
            own_parent = parent if parent in bones else parent + side
            add_chain(
                [name + side for name in names],
                own_parent,
                np.multiply(start, sign),
                np.multiply(end, sign),
                radius,
            )

    add_chain(SPINE[:1], "root", [0, 0, 0.08], [0, 0, 0.12], 0.09)
    add_pair(LEG[:4], "root", [0.07, 0, 0.08], [0.12, 0, -0.53], 0.04)
    add_pair(LEG[4:], "lowerleg02", [0.12, 0, -0.53], [0.12, -0.13, -0.56], 0.03)
    add_chain(SPINE[1:6], "root", [0, 0, 0.12], [0, 0, 0.42], 0.09)
    add_chain(SPINE[6:], "spine01", [0, 0, 0.48], [0, -0.02, 0.58], 0.035)
    add_chain(["head"], "neck02", [0, -0.03, 0.58], [0, -0.04, 0.62], 0.07)
    add_pair(["eye"], "head", [0.023, -0.09, 0.61], [0.023, -0.095, 0.61], 0.008)
    add_pair(ARM[:2], "spine01", [0.02, 0, 0.45], [0.13, 0, 0.44], 0.035)
    add_pair(ARM[2:4], "shoulder01", [0.13, 0, 0.44], [0.26, 0, 0.3], 0.03)
    add_pair(ARM[4:], "upperarm02", [0.26, 0, 0.3], [0.39, -0.18, 0.15], 0.026)
    for finger in range(1, 6):
        start = np.array([0.39, -0.23 + 0.016 * finger, 0.15])
        add_pair(
            [f"finger{finger}-{joint}" for joint in (1, 2, 3)],
            "wrist",
            start,
            np.add(start, [0.04, 0, -0.05]),
            0.007,
        )

    shells = [
        create_capsule(start, end, (radius, radius)) for _, start, end, radius in bones.values()
    ]
    count, names = len(shells[0][0]), list(bones)
    return names, Rig(
        np.concatenate([points for points, _ in shells]),
        np.concatenate([triangles + index * count for index, (_, triangles) in enumerate(shells)]),
        csr_matrix(np.repeat(np.eye(len(bones)), count, axis=0)),
        np.array([bone[1] for bone in bones.values()]),
        np.array([names.index(bone[0]) for bone in bones.values()]),
        np.empty((0, len(bones), 3, 3)),
    )


def write_assets(path):
    names, human = create_capsule_human()
    example = examples.fox("stand", 2000)
    surface, weights = (example.rest, example.triangles), examples.weights(example.rest)
    fox = build_rig(surface, surface, weights, np.empty((0, weights.shape[1], 3, 3)))
    mean = np.r_[human.points, human.joints].ravel()
    np.savez(
        path,
        **pack_rig(HUMAN, human) | pack_rig("fox", fox) | pack_rig("other", fox),
        **{f"fox/{QUADRUPED_LABELS}": np.tile(np.c_[fox.points, fox.normals], 2)},
        bone_names=names,
        body_mean=mean,
        body_components=0.02 * mean[None],
        body_coefficients=[[-1.0], [1.0]],
        expression_names=["eyeBlinkLeft"],
        expressions=np.zeros((1, *human.points.shape)),
    )
