"""What a user may choose of the norm before a layer."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True, kw_only=True, eq=False)
class NormOptions:
    """What can be chosen of the fused norm. `quant.add_rms_norm_mx_quant` has the formulas.

    Attributes:
        beta: Added after the gain: one number, or one for each column.
        scale_alg: How a block's scale is chosen: "ocp", which is the default, or for FP8 "cublas".
        rounding: Of the elements: "rint", which is the default, or for FP4 "round" or "floor".
    """

    beta: ArrayLike | None = None
    scale_alg: str | None = None
    rounding: str | None = None


def keywords_of(options: NormOptions) -> dict[str, str]:
    """Those of `quant` that were chosen. They replace the format's own."""
    keywords = {"scale_alg": options.scale_alg, "rounding": options.rounding}
    return {name: value for name, value in keywords.items() if value is not None}
