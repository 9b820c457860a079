"""Transfer UVs, images, poses, weights and shape keys through a match, or wrap a mesh.

Every transfer takes the source, the target and their match, in that order, then its own data.
"""

from .colors import transfer_colours, transfer_corner_colours
from .rig.pose import BindPose, fit_to_rig, transfer_animation, transfer_pose
from .rig.shape_keys import transfer_shape_keys
from .rig.weights import transfer_weights, transfer_weights_in_place
from .skeleton.bones import Animation, Skeleton
from .skeleton.fit import SkeletonFit, fit_skeleton
from .skeleton.rig import Rig, transfer_rig
from .skinning.bind import Binding, bind_to_skeleton
from .skinning.clothes import FittedClothes, fit_clothes
from .texture.bake import Baker, bake_colours, bake_texture
from .texture.sampling import Texture
from .uv.corner_uvs import UVMaps, transfer_layouts, transfer_uv
from .uv.seam_cut import SeamCut, cut_along_seams
from .uv.unwrap import layout_fault, unwrap
from .wrapping.wrap import wrap

__all__ = [
    "Animation",
    "Baker",
    "BindPose",
    "Binding",
    "FittedClothes",
    "Rig",
    "SeamCut",
    "Skeleton",
    "SkeletonFit",
    "Texture",
    "UVMaps",
    "bake_colours",
    "bake_texture",
    "bind_to_skeleton",
    "cut_along_seams",
    "fit_clothes",
    "fit_skeleton",
    "fit_to_rig",
    "layout_fault",
    "transfer_animation",
    "transfer_colours",
    "transfer_corner_colours",
    "transfer_layouts",
    "transfer_pose",
    "transfer_rig",
    "transfer_shape_keys",
    "transfer_uv",
    "transfer_weights",
    "transfer_weights_in_place",
    "unwrap",
    "wrap",
]
