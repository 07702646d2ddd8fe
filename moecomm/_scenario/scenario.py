"""A model, its tokens and its ranks: all that a run and a plan have in common."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from moecomm._arrays import Ints
from moecomm._errors import InputError
from moecomm._layer.expert_checks import require_shareable
from moecomm._model.layers import moe_layer
from moecomm._model.loading import despite_doubt, load_model, load_weights
from moecomm._model.model import Model, Weights
from moecomm._model.norm_options import NormOptions
from moecomm._model.seeded import SeededWeights
from moecomm._protocols.lookup import protocol_class, protocol_name
from moecomm._scenario.beta import read_beta
from moecomm._scenario.settings import ScenarioSettings
from moecomm._scenario.tokens import Tokens
from moecomm._transport.spec import ExchangeSpec
from moecomm._workload.choices import Choices
from moecomm._workload.tensors import Batch, read_input, require_finite
from moecomm._workload.workload import Workload, asks_for_the_router, build_workload

Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True, eq=False)
class Scenario(ScenarioSettings):
    """The settings, and all that follows from them. Files are read, and checked, on first use.

    Attributes:
        sweep: Every number of ranks that must work with these flags, which advice must suit.
    """

    sweep: tuple[int, ...] = ()
    _shared: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def variant(self, **point: Any) -> "Scenario":
        """Another point of a sweep. The two read the model and the input only once."""
        return replace(self, **point)

    def overrule_doubt(self) -> None:
        """From now on this scenario and its variants use a checkpoint that is only doubted."""
        if not isinstance(self.source, Model) and self.model.only_doubted:
            model = despite_doubt(self.model)
            self._shared.clear()  # whatever was made with seeded weights
            self._shared["model"] = model

    @property
    def model(self) -> Model:
        if isinstance(self.source, Model):
            return self.source
        return self._once("model", lambda: load_model(self.source))

    @property
    def weights(self) -> Weights:
        """The checkpoint's, if there is one whose block is known. Else seeded ones."""
        return self._once(("weights", self.layer), self._load_weights)

    @property
    def batch(self) -> Batch | None:
        """The tokens of `input`."""
        return None if self.input is None else self._once("batch", self._read_batch)

    @property
    def workload(self) -> Workload:
        """The routing that will run, and the placement for it."""
        # Ids can be large, and a sweep finishes with one size before the next.
        size = self.ranks, self.tokens, self.spare, self.layer
        if self._shared.get("size") != size:
            self._shared.update(size=size, workloads={})
        workloads: dict[str | None, Workload] = self._shared["workloads"]
        format = self.quant if self.norm else None  # a router that follows the norm sees its codes
        if format not in workloads:
            workloads[format] = self._build_workload()
        return workloads[format]

    @property
    def expert_ids(self) -> Ints:
        """[tokens, top_k] over all ranks. This runs the router, if the choice is the router's."""
        workload = self.workload
        if workload.expert_ids is not None:
            return workload.expert_ids
        chosen: tuple[Workload, Ints] | None = self._shared.get("chosen")
        if not chosen or chosen[0] is not workload:
            chosen = self._shared["chosen"] = workload, self._own_ids(workload.tokens)
        return chosen[1]

    @property
    def choices(self) -> Choices:
        """The same ids, kept short where they repeat."""
        tokens = self.workload.tokens
        return self.workload.choices or Choices(
            pool=self.expert_ids, ranks=self.ranks, tokens=tokens
        )

    @property
    def spec(self) -> ExchangeSpec:
        model, workload = self.model, self.workload
        copies = 0 if self.unserved else model.copy_experts  # zero experts move the same bytes
        return ExchangeSpec(
            num_experts=model.num_experts,
            hidden=model.hidden,
            top_k=model.top_k,
            max_tokens=-(-workload.tokens // self.ranks),
            dtype=self.dtype,
            quant=self.quant,
            protocol=self.protocol,
            rounding=self.rounding,
            placement=workload.placement,
            combine_quant=self.combine_quant,
            shared_experts=min(self.shared_ranks, 1),  # the model's shared experts run as one
            shared_ranks=self.shared_ranks,
            zero_experts=model.zero_experts + model.copy_experts - copies,
            copy_experts=copies,
        )

    @property
    def unserved(self) -> str | None:
        """Why this protocol can run the model's exchange, but not its whole layer."""
        if not self.model.copy_experts or "copy_experts" in protocol_class(self.protocol).serves:
            return None
        return f"protocol {protocol_name(self.protocol)!r} does not serve the model's copy_experts"

    @property
    def token_supply(self) -> Tokens:
        return Tokens(
            batch=self.batch,
            seed=self.seed,
            hidden=self.model.hidden,
            dtype=self.dtype,
            norm=self._once("norm", self._norm_options) if self.norm else None,
        )

    def _norm_options(self) -> NormOptions:
        beta = read_beta(self.norm_beta)
        return NormOptions(beta=beta, scale_alg=self.norm_scale_alg, rounding=self.norm_rounding)

    @property
    def spare_count(self) -> int:
        """What `spare` comes to. Too many shared ranks are refused when the workload is built."""
        if self.has_auto_spare:
            return -self.model.num_experts % max(self.ranks - self.shared_ranks, 1)
        return int(self.spare or 0)

    def _load_weights(self) -> Weights:
        model, layer = self.model, moe_layer(self.model, self.layer)
        if isinstance(self.source, Model):
            return SeededWeights(model, self.seed)
        return load_weights(self.source, model, layer=layer) or SeededWeights(model, self.seed)

    def _read_batch(self) -> Batch:
        assert self.input is not None
        batch = read_input(self.input, self.model, ranks=self.ranks)
        if self.norm and batch.residual is None:
            raise InputError(
                f"{self.input!r} has no residual, so its tokens may be normalised already: for "
                "--norm, save them from before the norm, with a residual (which may be zeros)"
            )
        if batch.residual is not None and not self.norm:
            raise InputError(f"{self.input!r} has a residual, which only the norm adds: add --norm")
        require_finite(self.input, batch, self.dtype, ranks=self.ranks)
        return batch

    def _build_workload(self) -> Workload:
        """`routing` comes first. If that asks for the model's own, the input's ids come next."""
        model, batch, routing, notes = self.model, self.batch, self.routing, self.model.notes
        if self.shared_ranks >= self.ranks:
            raise InputError(
                f"--shared-ranks is {self.shared_ranks}, but the routed experts need at least one "
                f"of the {self.ranks} ranks: use fewer shared ranks, or a larger -n"
            )
        if self.balancer == "node" and self.ranks_per_node is None:
            raise InputError("--balancer node needs the size of a node: add --ranks-per-node")
        require_shareable(model, min(self.shared_ranks, 1), "none")
        ids_given = batch is not None and batch.topk_ids is not None
        needs_router = asks_for_the_router(routing) and not ids_given and self.load is None
        if model.unknown_routing and needs_router:
            routing, why = "uniform", model.unknown_routing
            notes += (f"uniform routing, since the router is not supported: {why}",)
        tokens = None if self.tokens is None else self.tokens * self.ranks
        workload = build_workload(
            model,
            ranks=self.ranks,
            shared_ranks=self.shared_ranks,
            tokens=len(batch.hidden_states) if batch else tokens,
            routing=routing,
            layer=self.layer,
            seed=self.seed,
            load=self.load,
            group_limit=self.group_limit,
            placement=self.placement,
            spare=self.spare_count,
            balance=self.balance or self.has_auto_spare or self.balancer is not None,
            ranks_per_node=self.ranks_per_node if self.balancer == "node" else None,
            own_ids=self._own_ids,
            sweep=self.sweep,
            once=self._once,
        )
        if ids_given and workload.choices is None:
            workload = replace(workload, routing="from the input")
        return replace(workload, notes=notes + workload.notes)

    def _own_ids(self, count: int) -> Ints:
        supply = self.token_supply
        return supply.own_ids(count, model=self.model, weights=self.weights, quant=self.quant)

    def _once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._shared:
            self._shared[key] = make()
        return cast(Value, self._shared[key])
