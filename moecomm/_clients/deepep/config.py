"""`deep_ep.Config`. It changes no result here, but decides which buffers are too small."""

from moecomm._clients.arguments import OperatorError, either, operator
from moecomm._clients.deepep.checks import check_at_most, check_multiple
from moecomm._clients.deepep.group_checks import check_whole_nodes
from moecomm._errors import require_count
from moecomm._plan.libraries.deepep_sizes import (
    DEFAULT_SMS,
    NODE_RANKS,
    RECOMMENDED_QUEUES,
    Queues,
    nvlink_hint,
    rdma_hint,
)


class Config:
    """DeepEP's shows Python none of its numbers, so this one keeps them private too."""

    @operator
    def __init__(
        self,
        num_sms: int = DEFAULT_SMS,
        num_max_nvl_chunked_send_tokens: int = 6,
        num_max_nvl_chunked_recv_tokens: int = 256,
        num_max_rdma_chunked_send_tokens: int = 6,
        num_max_rdma_chunked_recv_tokens: int = 256,
    ) -> None:
        self._sms = require_count("num_sms", num_sms, least=0)
        self._queues = queues = Queues(
            require_count("num_max_nvl_chunked_send_tokens", num_max_nvl_chunked_send_tokens),
            require_count("num_max_nvl_chunked_recv_tokens", num_max_nvl_chunked_recv_tokens),
            require_count("num_max_rdma_chunked_send_tokens", num_max_rdma_chunked_send_tokens),
            require_count("num_max_rdma_chunked_recv_tokens", num_max_rdma_chunked_recv_tokens),
        )
        for link, chunk, tokens in (("nvl", *queues[:2]), ("rdma", *queues[2:])):
            fix = f"keep it below num_max_{link}_chunked_recv_tokens"
            check_at_most(f"num_max_{link}_chunked_send_tokens", chunk, tokens - 1, fix)

    @operator
    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return nvlink_hint(self._queues, self._sms, *self._checked(hidden_bytes, num_ranks))

    @operator
    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return rdma_hint(self._queues, self._sms, *self._checked(hidden_bytes, num_ranks))

    def _checked(self, hidden_bytes: int, num_ranks: int) -> tuple[int, int]:
        ranks = require_count("num_ranks", num_ranks)
        check_whole_nodes(ranks)
        if ranks > NODE_RANKS:
            check_even_sms(self._sms)
        return require_count("hidden_bytes", hidden_bytes, least=0), ranks


def recommended_configs(sms: int, ranks: int) -> list[Config]:
    """For dispatch, and for combine."""
    if ranks not in RECOMMENDED_QUEUES:
        raise OperatorError(
            f"the number of ranks is {ranks!r}, but normal mode takes "
            f"{either(RECOMMENDED_QUEUES)}; use a group of such a size"
        )
    return [Config(sms, *queues) for queues in RECOMMENDED_QUEUES[ranks]]


def channels_and_tokens(config: Config) -> tuple[int, int]:
    """How many queues a rank has for each peer on its node, and the tokens that one holds."""
    if not isinstance(config, Config):
        raise OperatorError(f"config is {config!r}, but must be a deep_ep.Config or None")
    check_even_sms(require_count("the config's num_sms", config._sms))
    return config._sms // 2, config._queues.nvlink_tokens


def check_even_sms(sms: int) -> None:
    check_multiple("the number of SMs", sms, 2, "give each channel one to send and one to receive")
