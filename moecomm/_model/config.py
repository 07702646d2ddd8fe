"""A Hugging Face config.json as a `Model`. What is assumed or not understood gets a note."""

from dataclasses import replace
from typing import Any, NoReturn

from moecomm._errors import InputError
from moecomm._model import families, settings
from moecomm._model.families import Family, family_of, type_of_class
from moecomm._model.gating import gating_of, unknown_routing
from moecomm._model.keys import Keys, Notes
from moecomm._model.layer_pattern import layers_of
from moecomm._model.model import Model, SwiGlu
from moecomm._model.settings import EXPERTS, HIDDEN, LATENT, TOP_K, WIDTH, Setting
from moecomm._model.unread import mentions_experts, quoted, unread_keys

MAX_HIDDEN = 1 << 17
MAX_EXPERTS = 1 << 16
MAX_TOP_K = 1 << 10
MAX_WIDTH = 1 << 20
MAX_ROUTER_WEIGHTS = 1 << 27  # every rank holds them in float64
SWIGLU_RANGES = {"limit": (1e-6, 1e30), "alpha": (1e-6, 1e6), "bias": (-1e6, 1e6)}

_WRAPPED = ("thinker_config", "text_config", "llm_config", "language_config")
_FFN = "ffn_config"
_MAX_NESTING = 4


def read_config(values: dict[str, Any], source: str) -> tuple[Model, str | None]:
    """The model; and why a checkpoint's block may not be what it describes, if it may not."""
    notes = Notes()
    *outer, keys = levels = _levels(Keys(values, source))
    typed = _with_model_type(levels)
    family = _family(levels)
    keys = _in_usual_terms(_with_ffn_config(keys), family or Family(), notes)
    unread = [path for level in (*outer, keys) for path in unread_keys(level, (*_WRAPPED, _FFN))]
    _require_sizes(keys, typed, family, unread)
    untyped = not typed.has("model_type")
    if family is None and untyped:
        notes.add(
            "the config has no model_type, so its block is taken for plain SwiGLU experts, and "
            "what its keys leave out of the routing rule is a guess"
        )
    elif family is None:
        notes.doubt(
            f"moecomm does not know this family ({typed.told('model_type')}): the sizes are read "
            "from the keys, and what they leave out of the routing rule is a guess"
        )
    if unread:
        notes.doubt(f"not understood, though it looks like part of the MoE block: {quoted(unread)}")
    model = _model(keys, family, notes)
    return model, _doubt(model, notes, unknown_family=family is None and not untyped)


def other_norm(values: dict[str, Any], source: str) -> str | None:
    """How the norm before the block differs from a plain RMS norm, if it does."""
    family = _family(_levels(Keys(values, source)))
    return family.norm if family else None


def weight_block(config: dict[str, Any], source: str) -> tuple[int, int]:
    """The rows and columns of FP8 weights that share one scale."""
    keys = Keys(config, source).inside("quantization_config")
    block = keys.counts("weight_block_size", least=1, most=MAX_WIDTH) or [128, 128]
    if len(block) != 2:
        keys.refuse("weight_block_size", "be [rows, columns]")
    return block[0], block[1]


def _levels(keys: Keys) -> list[Keys]:
    """The objects from the whole file down to the language model's."""
    levels = [keys]
    while (name := keys.first(*_WRAPPED)) and len(levels) <= _MAX_NESTING:
        if keys.has(*EXPERTS) and name != "text_config":
            break
        keys = keys.inside(name)
        levels.append(keys)
    return levels


def _with_model_type(levels: list[Keys]) -> Keys:
    return next((level for level in reversed(levels) if level.has("model_type")), levels[-1])


def _family(levels: list[Keys]) -> Family | None:
    by_class = type_of_class(levels[0].values.get("architectures"))
    typed = _with_model_type(levels)
    return family_of(typed.values["model_type"] if typed.has("model_type") else by_class)


def _with_ffn_config(keys: Keys) -> Keys:
    """DBRX has its experts' settings apart. What that object repeats is not to be trusted."""
    inner = keys.inside(_FFN).values
    moved = {name: value for name, value in inner.items() if not keys.has(name)}
    if keys.has(*HIDDEN):
        moved.pop("hidden_size", None)
    return keys.changed(moved, {name: f"{_FFN}.{name}" for name in moved})


def _in_usual_terms(keys: Keys, family: Family, notes: Notes) -> Keys:
    for own, usual in family.renames.items():
        if keys.has(own):
            keys = keys.changed({own: None, usual: keys.values[own]}, {usual: own})
    for setting, implied in family.implies.items():
        if keys.values.keys().isdisjoint(setting):
            keys = keys.changed({setting[0]: implied})
    # Hunyuan gives a size for each layer, and ERNIE one for text and one for images.
    sizes = (*EXPERTS, *TOP_K, *WIDTH, *settings.ANY_WIDTH, *settings.SHARED)
    for name in (*sizes, "moe_layer_start_index", settings.LAST_LAYER):
        value = keys.values.get(name)
        if isinstance(value, list) and value and all(type(entry) is int for entry in value):
            if len(set(value)) > 1:
                notes.doubt(f"{keys.told(name)}, and the largest, {max(value)}, stands for all")
            keys = keys.changed({name: max(value)})
    return keys


def _require_sizes(keys: Keys, typed: Keys, family: Family | None, unread: list[str]) -> None:
    kind = f" {typed.values['model_type']!r:.40}" if typed.has("model_type") else ""

    def dense(evidence: str) -> NoReturn:
        raise InputError(
            f"{keys.source!r} is a dense{kind} model, with no experts ({evidence}); "
            "use an MoE model"
        )

    def not_found(what: str, setting: Setting) -> NoReturn:
        seen = f" (it does not understand {quoted(unread)})" if unread else ""
        raise InputError(
            f"moecomm does not know where the{kind} config {keys.source!r} gives {what}{seen}; "
            f"in a copy of it, {keys.path(setting[0])} must give {what}"
        )

    for name in (*settings.SWITCHES, keys.find(*EXPERTS)):
        if name and keys.values.get(name) == 0:
            dense(keys.told(name))
    if not keys.has(*EXPERTS):
        if not (typed.has("model_type") or keys.has(*HIDDEN, *TOP_K, *WIDTH)):
            raise InputError(
                f"{keys.source!r} has no model_type or hidden_size, so it is not a Hugging Face "
                "model config; pass a model's config.json"
            )
        if not (keys.has(*TOP_K, *WIDTH) or mentions_experts(keys)):
            dense(f"it has none of {', '.join(EXPERTS)}")
        not_found("the number of experts", EXPERTS)
    if family is None and kind:
        for what, setting in (
            ("the hidden size", HIDDEN),
            ("the experts that a token takes", TOP_K),
            ("an expert's width", (*WIDTH, *settings.ANY_WIDTH)),
            ("the number of layers", (*settings.LAYERS, settings.PATTERN, settings.BLOCK_TYPES)),
        ):
            if not keys.has(*setting):
                not_found(what, setting)


def _model(keys: Keys, family: Family | None, notes: Notes) -> Model:
    hidden = _wire_size(keys, notes)
    most_ids = min(MAX_EXPERTS, MAX_ROUTER_WEIGHTS // hidden)
    experts = keys.count(*EXPERTS, most=most_ids)
    zero_experts, copy_experts = _unsent_experts(keys, most_ids - experts, notes)
    top_k = keys.count(*TOP_K, most=MAX_TOP_K)
    if top_k > (ids := experts + zero_experts + copy_experts):
        keys.refuse(keys.find(*TOP_K) or "", f"not be more, since there are only {ids} experts")
    if experts == 1 and family:
        notes.add(f"{keys.told(keys.find(*EXPERTS) or '')}, so this may be a dense model")
    name = keys.find(*WIDTH) or keys.first(*settings.ANY_WIDTH) or settings.ANY_WIDTH[0]
    width = keys.count(name, most=MAX_WIDTH)
    shared_width = _shared_width(keys, width, notes)
    layers, moe_layers = layers_of(keys, notes)
    gating = gating_of(keys, family, ids, top_k, notes)
    if family:
        _note_family(keys, family, notes)
    habits = family or Family()
    swiglu = _swiglu(keys, habits.swiglu)
    return Model(
        name=keys.source,
        hidden=hidden,
        num_experts=experts,
        top_k=top_k,
        width=width,
        layers=layers,
        norm_epsilon=_epsilon(keys),
        shared_width=shared_width,
        zero_experts=zero_experts,
        copy_experts=copy_experts,
        swiglu=swiglu,
        shared_swiglu=swiglu if shared_width and habits.clamps_shared else SwiGlu(),
        biased_experts=habits.biased_experts,
        gated_shared=bool(keys.values.get(settings.GATED_SHARED_WIDTH)),
        moe_layers=moe_layers,
        gating=gating,
        unsupported=habits.experts or _other_arithmetic(keys, shared_width, swiglu),
        unknown_routing=unknown_routing(keys, family),
        notes=tuple(notes.all),
    )


def _wire_size(keys: Keys, notes: Notes) -> int:
    hidden = keys.count(keys.first(*HIDDEN) or HIDDEN[0], most=MAX_HIDDEN)
    latent = keys.count(*LATENT, least=0, most=MAX_HIDDEN, default=0)
    if latent and latent != hidden:
        told = keys.told(keys.find(*LATENT) or "")
        notes.add(f"tokens travel at the latent size ({told}), not at the hidden size, {hidden}")
    return latent or hidden


def _shared_width(keys: Keys, width: int, notes: Notes) -> int:
    each = keys.count(settings.WIDTH_OF_EACH_SHARED, most=MAX_WIDTH, default=width)
    implied = int(keys.has(*settings.LLAMA4, *settings.SHARED_WIDTH))
    count = keys.count(*settings.SHARED_COUNT, least=0, most=MAX_WIDTH // each, default=implied)
    if (name := keys.find(*settings.SHARED_WIDTH)) is None:
        return count * each
    total = keys.count(name, least=0, most=MAX_WIDTH)
    if total and count != 1 and total != count * each:
        notes.doubt(f"{keys.told(name)}, which is read as the width of all {count} shared experts")
    return total


def _unsent_experts(keys: Keys, most: int, notes: Notes) -> tuple[int, int]:
    """The zero experts and the copy experts. LongCat calls both kinds zero experts."""
    count = keys.count(settings.UNSENT_EXPERTS, least=0, most=most, default=0)
    kind = keys.text(settings.UNSENT_KIND)
    if not count or kind in (None, "identity"):
        return 0, count
    adds = "nothing" if kind == "zero" else "the token itself"
    notes.doubt(
        f"{keys.told(settings.UNSENT_KIND)}, though LongCat's code has only 'identity': "
        f"those {count} experts are taken to add {adds}"
    )
    return (count, 0) if kind == "zero" else (0, count)


def _swiglu(keys: Keys, habit: SwiGlu) -> SwiGlu:
    """The keys change only what the family's code has: a clamp, and perhaps a slope."""

    def read(name: str, field: str) -> float:
        least, most = SWIGLU_RANGES[field]
        return keys.number(name, least=least, most=most, default=getattr(habit, field))

    return replace(
        habit,
        limit=habit.limit and read(settings.CLAMP, "limit"),
        alpha=habit.alpha if habit.alpha == 1 else read(settings.SLOPE, "alpha"),
    )


def _epsilon(keys: Keys) -> float:
    given = [keys.number(n, least=0, most=1, default=0) for n in settings.EPSILON if keys.has(n)]
    return given[0] if given else Model.norm_epsilon


def _note_family(keys: Keys, family: Family, notes: Notes) -> None:
    for setting in family.expects:
        if not keys.has(*setting):
            # A checkpoint's tensors show whether the sizes are right, but not the routing rule.
            tell = notes.doubt if setting in family.reads else notes.add
            tell(f"{keys.told(setting[0])}, and this family's own default for it is not applied")
    if family.note:
        notes.add(family.note)


def _other_arithmetic(keys: Keys, shared_width: int, swiglu: SwiGlu) -> str | None:
    """What the keys of any family say against the experts that we compute."""
    if any(keys.values.get(name) for name in LATENT):
        return "its experts work in a latent space"
    if keys.has(settings.CLAMP) and swiglu.limit is None:
        return "its experts have a clamped gate, whose formula is not known for this family"
    for limits in map(keys.values.get, settings.CLAMP_BY_LAYER):
        if any(limits) if isinstance(limits, list) else limits:
            return "the experts of some of its layers have a clamped gate"
    if keys.has(*settings.LLAMA4) or keys.flag(settings.WEIGHT_ON_INPUT, default=False):
        return families.WEIGHTED_INPUT
    if shared_width and keys.text(settings.SHARED_COMBINATION) not in (None, "sum"):
        return f"its shared expert is not simply added: {keys.told(settings.SHARED_COMBINATION)}"
    if keys.has(settings.SPARSEMIXER):
        return families.SPARSEMIXER_WEIGHTS
    for name in settings.ACTIVATION:
        if keys.has(name) and keys.values[name] not in ("silu", "swish"):
            return f"{keys.told(name)}, not 'silu'"
    return None


def _doubt(model: Model, notes: Notes, *, unknown_family: bool) -> str | None:
    if unknown_family:
        return "its family is unknown, so its block may hold arithmetic that no key shows"
    if model.unknown_routing:
        return "its router is not one that moecomm computes"
    return "its config is not fully understood, as the notes say" if notes.in_doubt else None
