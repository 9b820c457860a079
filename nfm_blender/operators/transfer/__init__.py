"""The transfer operators."""

from .clothes import FitClothes
from .pose import TransferPose
from .rig import TransferRig
from .shape_keys import TransferShapeKeys
from .texture import TransferTexture
from .uv import TransferUV
from .weights import TransferWeights
from .wrap import Wrap

CLASSES = (
    TransferRig,
    TransferUV,
    TransferTexture,
    TransferPose,
    TransferWeights,
    FitClothes,
    TransferShapeKeys,
    Wrap,
)
