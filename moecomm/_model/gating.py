"""A config's routing rule: what its keys say, and its family's habits where they are silent."""

from dataclasses import replace
from typing import Any

from moecomm._model import settings
from moecomm._model.families import Family
from moecomm._model.keys import Keys, Notes
from moecomm._model.model import Gating
from moecomm._model.settings import BIAS, GROUPS, METHOD, NORMALIZE, SCALE, SCORING, TOP_GROUPS

_SCORINGS = ("softmax", "sigmoid", "sqrtsoftplus")
_METHODS = ("greedy", "group_limited_greedy", "noaux_tc")


def gating_of(keys: Keys, family: Family | None, experts: int, top_k: int, notes: Notes) -> Gating:
    keys = _in_usual_terms(keys)
    if _unknown_name(keys):
        # The rest of an unknown rule need not obey our rules for groups.
        keys = keys.without((*SCORING, *METHOD, *GROUPS, *TOP_GROUPS))
    if family is None:
        return _read(keys, _guess(keys), experts, top_k)

    unread = [s for s in (SCORING, METHOD, BIAS, SCALE, GROUPS) if s not in family.reads]
    obeyed = keys.without(name for setting in unread for name in setting)
    if GROUPS in unread:
        obeyed = obeyed.without(TOP_GROUPS)
    own = _read(obeyed, family.gating, experts, top_k)
    if _in_effect(_read(keys, family.gating, experts, top_k)) != _in_effect(own):
        stated = ", ".join(keys.told(name) for s in unread if (name := keys.find(*s)))
        notes.doubt(f"the routing follows keys that this family is not known to obey: {stated}")
        return _read(keys, _guess(keys), experts, top_k)

    if top_k == 1 and not family.normalizes_top_1:
        return replace(own, normalize=False)
    always = family.softmax_of_chosen and own.scoring == "softmax"
    if (always or NORMALIZE not in family.reads) and own.normalize != family.gating.normalize:
        name = keys.find(*NORMALIZE) or ""
        notes.add(
            f"{keys.told(name)}, but it is ignored, as transformers ignores it in this family"
        )
        return replace(own, normalize=family.gating.normalize)
    return own


def unknown_routing(keys: Keys, family: Family | None) -> str | None:
    """Why no `Gating` is this model's rule, if none is."""
    if name := _unknown_name(keys):
        return f"{keys.told(name)}, a rule that moecomm does not know"
    if (name := keys.find(*settings.LOGIT_CAP)) and keys.values[name]:
        return f"it caps its logits ({keys.told(name)})"
    if keys.values.get(settings.NORM_ORDER) not in (None, 1):
        return f"it does not divide its weights by their sum ({keys.told(settings.NORM_ORDER)})"
    return family.routing if family else None


def _unknown_name(keys: Keys) -> str | None:
    for setting, known in ((SCORING, _SCORINGS), (METHOD, _METHODS)):
        if keys.text(*setting) not in (None, *known):
            return keys.find(*setting)
    return None


def _in_usual_terms(keys: Keys) -> Keys:
    values: dict[str, Any] = {}
    spellings = {}
    if keys.has(settings.USE_SIGMOID) and not keys.has(*SCORING):
        sigmoid = keys.flag(settings.USE_SIGMOID, default=False)
        values[SCORING[0]] = "sigmoid" if sigmoid else "softmax"
        spellings[SCORING[0]] = settings.USE_SIGMOID
    # Here alone a null is a value: DBRX's way to say that the weights are left as they are.
    if settings.NORM_ORDER in keys.values and not keys.has(*NORMALIZE):
        values[NORMALIZE[0]] = keys.has(settings.NORM_ORDER)
        spellings[NORMALIZE[0]] = settings.NORM_ORDER
    return keys.changed(values, spellings)


def _guess(keys: Keys) -> Gating:
    """The habits of the known family that has keys like these."""
    scoring, method = keys.text(*SCORING), keys.text(*METHOD)
    like_deepseek = scoring != "softmax" if scoring else keys.has(*GROUPS) and keys.has(*SCALE)
    if keys.flag(*BIAS, default=method == "noaux_tc" if method else like_deepseek):
        return Gating(scoring="sigmoid", bias="choice")
    if keys.has(*settings.LLAMA4):
        return Gating(scoring="sigmoid", normalize=False)
    return Gating(bias="logits" if keys.has(settings.CLAMP) else None)


def _read(keys: Keys, habits: Gating, experts: int, top_k: int) -> Gating:
    method = keys.text(*METHOD)
    scoring: Any = keys.text(*SCORING) or habits.scoring
    biased = keys.flag(*BIAS, default=method == "noaux_tc" if method else habits.bias == "choice")
    gating = Gating(
        scoring=scoring,
        normalize=keys.flag(*NORMALIZE, default=habits.normalize),
        scale=keys.number(*SCALE, least=1e-6, most=1e6, default=1.0),
        bias="choice" if biased else "logits" if habits.bias == "logits" else None,
        group_best=1 if method == "group_limited_greedy" else 2,
    )
    return gating if method == "greedy" else _with_groups(gating, keys, experts, top_k)


def _with_groups(gating: Gating, keys: Keys, experts: int, top_k: int) -> Gating:
    groups = keys.count(*GROUPS, most=experts, default=1)
    if experts % groups:
        keys.refuse(keys.find(*GROUPS) or "", f"divide the {experts} experts")
    top_groups = keys.count(*TOP_GROUPS, most=groups, default=1 if groups == 1 else None)
    if top_groups * (experts // groups) < top_k:
        keys.refuse(
            keys.find(*TOP_GROUPS) or "",
            f"leave a token its {top_k} experts, in groups of {experts // groups}",
        )
    return replace(gating, groups=groups, top_groups=top_groups)


def _in_effect(gating: Gating) -> Gating:
    """Groups make no difference where a token may use them all."""
    if gating.top_groups < gating.groups:
        return gating
    return replace(gating, groups=1, top_groups=1, group_best=2)
