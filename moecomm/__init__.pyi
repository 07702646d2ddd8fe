from ._api.calls import plan as plan
from ._api.calls import run as run
from ._errors import InputError as InputError
from ._exchange.exchange import Dispatched as Dispatched
from ._exchange.exchange import Exchange as Exchange
from ._exchange.pending import Pending as Pending
from ._fused.all_gather import AllGatherMatmul as AllGatherMatmul
from ._fused.reduce_scatter import MatmulReduceScatter as MatmulReduceScatter
from ._fused.tiling import Tiling as Tiling
from ._layer.layer import Layer as Layer
from ._layer.layer import LayerOutput as LayerOutput
from ._model.loading import load_model as load_model
from ._model.loading import load_weights as load_weights
from ._model.model import Gating as Gating
from ._model.model import Model as Model
from ._model.model import SwiGlu as SwiGlu
from ._model.seeded import SeededWeights as SeededWeights
from ._plan.plan import Plan as Plan
from ._protocols.base import Protocol as Protocol
from ._run.result import RunResult as RunResult
from ._transport.mailbox import Incoming as Incoming
from ._transport.mailbox import Mailbox as Mailbox
from ._transport.mailbox import Outgoing as Outgoing
from ._transport.mailbox import Results as Results
from ._transport.routing import Route as Route
from ._transport.spec import ExchangeSpec as ExchangeSpec

__version__: str
