"""How many layers a config has, and which of them have experts."""

from moecomm._errors import InputError
from moecomm._model import settings
from moecomm._model.keys import Keys, Notes
from moecomm._model.layers import listed
from moecomm._model.model import MAX_LAYERS

_DENSE_KINDS = ("dense", 0)
_HASHED = "hash_moe"
_MOE_KINDS = ("sparse", "moe", _HASHED, 1)


def layers_of(keys: Keys, notes: Notes) -> tuple[int, tuple[int, ...]]:
    """The number of layers, and the MoE ones."""
    if (is_moe := _hybrid_pattern(keys, notes)) is not None:
        layers, chosen = len(is_moe), [layer for layer, moe in enumerate(is_moe) if moe]
    else:
        layers = keys.count(keys.first(*settings.LAYERS) or settings.LAYERS[0], most=MAX_LAYERS)
        chosen = _moe_layers(keys, layers, notes)
    if not chosen:
        raise InputError(
            f"{keys.source!r} makes all of its {layers} layers dense; use a model with an MoE layer"
        )
    if hashed := _hashed_layers(keys, layers):
        notes.doubt(
            f"some layers ({listed(hashed)}) choose experts by token id "
            f"({settings.HASH_LAYERS}); the other layers' routing rule stands in for that"
        )
    return layers, tuple(chosen)


def _hybrid_pattern(keys: Keys, notes: Notes) -> list[bool] | None:
    """For models in which a layer is attention, Mamba or experts, but only one of them."""
    kinds = keys.values.get(settings.BLOCK_TYPES)
    # A list with neither tells only the kinds of attention apart, as Granite's does.
    if isinstance(kinds, list) and ("moe" in kinds or "mlp" in kinds):
        name, moe_kind = settings.BLOCK_TYPES, "moe"
    elif (kinds := keys.text(settings.PATTERN)) is not None:
        name, moe_kind = settings.PATTERN, "E"
        if unknown := "".join(sorted(set(kinds[:MAX_LAYERS]) - set("EM*-"))):
            notes.doubt(
                f"{unknown!r:.40} in {keys.path(name)} is not understood, and read as dense"
            )
    else:
        return None
    if not 1 <= len(kinds) <= MAX_LAYERS:
        keys.refuse(name, f"have 1 to {MAX_LAYERS:,} entries")
    if (count := keys.first(*settings.LAYERS)) and keys.values[count] != len(kinds):
        notes.add(f"{keys.told(count)}, but the {len(kinds)} layers of {name} are what is read")
    return [kind == moe_kind for kind in kinds]


def _moe_layers(keys: Keys, layers: int, notes: Notes) -> list[int]:
    if name := keys.first(*settings.LAYER_LIST):
        if isinstance(text := keys.values[name], str):
            parts = [part.strip() for part in text.split(",") if part.strip()]
            numbers = [int(p) if p.isdecimal() and len(p) < 10 else p for p in parts]
            keys = keys.changed({name: numbers})
        return sorted(set(keys.counts(name, most=layers - 1)))
    if keys.has(settings.LAYER_TYPES) or isinstance(keys.values.get(settings.FREQUENCY), list):
        name = keys.first(*settings.LAYER_KINDS) or ""
        kinds = keys.values[name]
        if not isinstance(kinds, list) or len(kinds) < layers:
            keys.refuse(name, f"have an entry for each of the {layers} layers")
        if unknown := [kind for kind in kinds if kind not in (*_DENSE_KINDS, *_MOE_KINDS)]:
            notes.doubt(
                f"{unknown[0]!r:.40} in {keys.path(name)} is not understood, and read as MoE"
            )
        return [layer for layer in range(layers) if kinds[layer] not in _DENSE_KINDS]
    return _periodic(keys, layers)


def _periodic(keys: Keys, layers: int) -> list[int]:
    def count(*names: str, least: int) -> int:
        return keys.count(*names, least=least, most=MAX_LAYERS, default=least)

    first, last = count(*settings.FIRST_LAYER, least=0), count(settings.LAST_LAYER, least=-1)
    period, offset = count(*settings.PERIOD, least=1), count(settings.OFFSET, least=0)
    step = count(*settings.STEP, least=1)
    dense = set(keys.counts(settings.DENSE_LIST, most=MAX_LAYERS))
    return [
        layer
        for layer in range(first, layers if last == -1 else min(layers, last + 1))
        if (layer - offset) % period == 0 and (layer + 1) % step == 0 and layer not in dense
    ]


def _hashed_layers(keys: Keys, layers: int) -> list[int]:
    if isinstance(kinds := keys.values.get(settings.LAYER_TYPES), list):
        return [layer for layer, kind in enumerate(kinds[:layers]) if kind == _HASHED]
    count = keys.count(settings.HASH_LAYERS, least=0, most=MAX_LAYERS, default=0)
    return list(range(min(count, layers)))
