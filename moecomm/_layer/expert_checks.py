"""Which format a model's experts compute in, and whether they can. No weights are read."""

from moecomm._errors import InputError, require_choice
from moecomm._model.model import Model
from moecomm._transport.formats import FORMATS


def expert_format(wire: str, chosen: str | None) -> str:
    """The format of the experts behind that wire format, unless another was chosen."""
    if chosen is None:
        return FORMATS[wire].experts or wire
    if isinstance(chosen, str) and chosen in FORMATS and (other := FORMATS[chosen].experts):
        raise InputError(
            f"--expert-quant is {chosen!r}, but the matmuls take no offsets: use {other}"
        )
    usable = [name for name, format in FORMATS.items() if not format.experts]
    require_choice("--expert-quant", chosen, usable)
    return chosen


def require_runnable(model: Model, format: str) -> None:
    if model.unsupported:
        raise InputError(
            f"the experts of {model.name!r} cannot be run ({model.unsupported}): "
            "run the exchange only"
        )
    require_packable(model, format)


def require_shareable(model: Model, experts: int, format: str) -> None:
    """Whether the model's shared experts can be laid on ranks, as so many."""
    if not experts:
        return
    if not model.shared_width:
        raise InputError(
            f"shared ranks were asked for, but {model.name!r} has no shared expert: "
            "leave them out, or use a model that has one"
        )
    width, rest = divmod(model.shared_width, experts)
    if rest or not FORMATS[format].can_pack(width):
        raise InputError(
            f"shared_experts is {experts}, but the shared width of {model.name!r}, "
            f"{model.shared_width}, has no {experts} equal parts that {format} can pack: use 1"
        )


def require_packable(model: Model, format: str) -> None:
    for what, size in (
        ("experts of width", model.width),
        ("experts of width", model.shared_width),
        ("hidden", model.hidden),
    ):
        if not FORMATS[format].can_pack(size):
            raise InputError(
                f"{model.name!r} has {what} {size}, but {format} packs two "
                "elements to a byte: use an 8-bit format for --expert-quant"
            )
