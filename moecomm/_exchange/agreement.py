"""Makes sure that all ranks of an `Exchange` have the same spec, and names what differs."""

import dataclasses
import zlib

import ranks
from moecomm._errors import InputError
from moecomm._protocols.base import Protocol
from moecomm._protocols.lookup import protocol_name
from moecomm._transport.spec import ExchangeSpec


class _Label(str):
    """The name of an allocation, which also carries the values that it was made from."""

    terms: dict[str, str]


def require_same_spec(
    rank: ranks.Rank, spec: ExchangeSpec, protocol: type[Protocol], name: str
) -> None:
    """Collective, by one allocation that holds nothing. Stored replay tokens count that one."""
    terms = _terms(spec, protocol, name)
    label = _Label(f"Exchange({', '.join(f'{key}={value}' for key, value in terms.items())})")
    label.terms = terms
    try:
        rank.signal(label, 0)
    except ranks.MismatchError as mismatch:
        labels = [each for each in mismatch.names if isinstance(each, _Label)]
        if len(labels) < rank.size:
            raise  # some rank is not making an Exchange at all
        raise InputError(_difference([each.terms for each in labels])) from None


def _terms(spec: ExchangeSpec, protocol: type[Protocol], name: str) -> dict[str, str]:
    values = {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}
    # A subclass speaks its base's protocol, so one rank may run a slow or a faulty variant.
    base = [each for each in protocol.__mro__ if Protocol in each.__bases__][-1]
    placement = (
        spec.placement and f"one with checksum {zlib.crc32(repr(spec.placement).encode()):x}"
    )
    values |= {"protocol": protocol_name(base), "placement": placement}
    return {"name": repr(name), **{key: str(value) for key, value in values.items()}}


def _difference(terms: list[dict[str, str]]) -> str:
    first = terms[0]
    rank, other = next((rank, each) for rank, each in enumerate(terms) if each != first)
    differences = [
        f"{key} is {first[key]} on rank 0, but {other[key]} on rank {rank}"
        for key in first
        if first[key] != other[key]
    ]
    return f"{'; '.join(differences)}: give the Exchange of every rank the same spec and name"
