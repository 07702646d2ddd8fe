"""One simulated rank's inputs to torch_npu's dispatch and combine."""

import numpy as np

from tests.moecomm.clients.simulated_group import BFLOAT16, call


class MoeRank:
    """`common` goes to both operators. The ids name `choices` experts, by default the routed."""

    def __init__(
        self,
        rank,
        name,
        *,
        tokens=3,
        hidden=1024,
        top_k=2,
        dtype=BFLOAT16,
        choices=None,
        suffix="_v2",
        **common,
    ):
        self.random, self.suffix = np.random.default_rng(rank.id), suffix
        common.setdefault("moe_expert_num", 2 * rank.size)
        choices = choices or common["moe_expert_num"]
        self.x = self.normal(tokens, hidden, dtype=dtype)
        self.ids = self.random.random((tokens, choices)).argsort()[:, :top_k].astype(np.int32)
        self.weights = self.normal(*self.ids.shape)
        self.common = {"group_ep": name, "ep_world_size": rank.size, "ep_rank_id": rank.id} | common

    def normal(self, *shape, dtype=np.float32):
        return self.random.normal(size=shape).astype(dtype)

    def dispatch(self, **changes):
        arguments = {"x": self.x, "expert_ids": self.ids} | self.common | changes
        return call(f"npu_moe_distribute_dispatch{self.suffix}", **arguments)

    def combine(self, outputs, **changes):
        rows, _, index, _, counts, tp_counts, weights = outputs
        arguments = {
            "expand_x": rows,
            "expert_ids": self.ids,
            "assist_info_for_combine" if self.suffix else "expand_idx": index,
            "ep_send_counts": counts,
            "expert_scales": self.weights,
            "tp_send_counts": tp_counts,
            "expand_scales": weights,
        }
        return call(f"npu_moe_distribute_combine{self.suffix}", **arguments | self.common | changes)
