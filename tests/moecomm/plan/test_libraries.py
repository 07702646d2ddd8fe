"""The buffers and limits of the A2's operators and of DeepEP."""

import pytest

import moecomm

MIB, GIB = 1 << 20, 1 << 30
LOW_LATENCY, NORMAL = "deepep-low-latency", "deepep-normal"


def plan(library, *, ranks=16, tokens=8, hidden=7168, experts=256, top_k=8, **flags):
    model = moecomm.Model(
        name="m", hidden=hidden, num_experts=experts, top_k=top_k, width=8, shared_width=8, layers=1
    )
    flags = {"quant": "fp8" if "deepep" in library else "int8"} | flags
    return moecomm.plan(model=model, ranks=ranks, tokens=tokens, library=library, **flags)


@pytest.mark.parametrize("ranks", [8, 64])
def test_the_low_latency_buffer_is_the_same_at_any_rank_count(ranks):
    found = plan(LOW_LATENCY, ranks=ranks, tokens=128)
    assert (found.window_bytes, found.hccl_buffsize_mib) == (1_908_410_496, None)
    assert found.operator_limits == found.warnings == found.notes == [] and found.deepep is None


def test_deepep_refuses_32_gib():
    """The sizes of vLLM's issue 57894."""
    refused, taken = (
        plan(LOW_LATENCY, ranks=8, hidden=5120, experts=448, tokens=n) for n in (2048, 1840)
    )
    assert [round(each.window_bytes / GIB, 2) for each in (refused, taken)] == [35.55, 31.94]
    assert "below 32 GiB, not 35.55 GiB" in refused.operator_limits[0]
    assert taken.operator_limits == [] and "NVSHMEM_QP_DEPTH to 3682" in taken.warnings[0]


@pytest.mark.parametrize(
    ("ranks", "nvlink", "rdma"),
    [
        (2, 83_927_552, 0),
        (8, 335_709_824, 0),
        (16, 377_673_984, 91_887_744),
        (24, 377_674_624, 126_017_792),
        (64, 377_677_824, 336_047_360),
        (96, 629_461_504, 519_822_720),
        (128, 734_372_864, 693_096_960),
        (160, 944_193_024, 866_371_200),
    ],
)
def test_the_normal_buffer_is_what_deepeps_own_code_gives(ranks, nvlink, rdma):
    """The figures come from its `Config` class at commit dd758ca, compiled on its own."""
    found = plan(NORMAL, ranks=ranks, experts=2 * ranks + 8 * ranks, protocol="dedup")
    assert (found.window_bytes, found.operator_limits) == (nvlink + rdma, [])


def test_the_a2s_windows():
    # 4 slots a rank, so a token can send 4 of its 8 rows to one.
    assert plan("cann-a2", ranks=64).window_bytes == 2 * (8 * 64 * 4 * 14_336 + 2 * MIB)
    # 8 tokens of 14,336 + 128 bytes fill 226 blocks of 512.
    relayed = plan("cann-a2", protocol="hierarchical")
    assert relayed.window_bytes == (256 + 4) * 226 * 512 + 8 * MIB
    assert (relayed.hccl_buffsize_mib, relayed.operator_limits) == (37, [])


@pytest.mark.parametrize(
    ("library", "inside", "outside", "rule"),
    [
        ("cann-a2", {"ranks": 8}, {"ranks": 24, "spare": 8}, "128 or 256 ranks, not 24"),
        ("cann-a2", {"tokens": 256}, {"tokens": 257}, "at most 256 tokens a rank"),
        ("cann-a2", {"hidden": 64}, {"hidden": 80}, "a multiple of 32 elements"),
        ("cann-a2", {}, {"hidden": 8192}, "at most 7,168 elements"),
        ("cann-a2", {}, {"ranks": 5, "shared_ranks": 1}, "no ranks for shared experts"),
        (LOW_LATENCY, {"ranks": 4}, {"ranks": 12, "spare": 8}, "a multiple of that, not 12"),
        (LOW_LATENCY, {"tokens": 1}, {"ranks": 2, "tokens": 3}, "multiple of 4 tokens"),
        (LOW_LATENCY, {"hidden": 2560}, {"hidden": 2880}, "7168 or 8192 elements"),
        (LOW_LATENCY, {"top_k": 11}, {"top_k": 12}, "at most 11 experts a token"),
        (LOW_LATENCY, {"ranks": 24, "spare": 8}, {"ranks": 24}, "add --spare 8"),
        (NORMAL, {"ranks": 128}, {"ranks": 256}, "at most 160 ranks, not 256"),
        (NORMAL, {"ranks": 32}, {"ranks": 40, "spare": 24}, "144 or 160 ranks, not 40"),
        (NORMAL, {"ranks": 2}, {"ranks": 2, "experts": 258}, "at most 128 experts a rank"),
        (NORMAL, {"ranks": 128}, {"ranks": 128, "hidden": 24_576}, "buffers below 2 GiB"),
    ],
)
def test_each_limit_is_named(library, inside, outside, rule):
    assert plan(library, **inside).operator_limits == []
    [limit] = plan(library, **outside).operator_limits
    assert rule in limit


@pytest.mark.parametrize(("ranks", "experts"), [(4, 32), (8, 16)])
def test_the_worst_case_is_what_the_worst_routing_gives(ranks, experts):
    first_experts = [[0, 1, 2]] * (ranks * 5)
    found = plan("cann-a3", ranks=ranks, tokens=5, experts=experts, top_k=3, routing=first_experts)
    assert found.worst_case_rows == max(found.rank_load.rows)
    assert plan(NORMAL, ranks=ranks, tokens=5, experts=experts).worst_case_rows == ranks * 5


@pytest.mark.parametrize(
    ("library", "decode", "prefill"),
    [
        ("cann-a3", "dispatch_v2 and combine_v2, with fullmesh_v1", "all-to-all"),
        ("cann-a2", "dispatch_v2 and combine_v2, with fullmesh", "all-gather"),
        (LOW_LATENCY, "DeepEP's low-latency mode", "--library deepep-normal"),
    ],
)
def test_a_prefill_batch_is_told_what_serves_it(command, library, decode, prefill):
    assert plan(library, ranks=2, tokens=128).served_by == decode
    assert prefill in plan(library, ranks=2, tokens=1024).served_by
    assert prefill in command("plan", "--library", library, "-n", 2, "--tokens", 1024).out


def test_a_gpu_also_shows_deepeps_figure(command):
    flags = "plan", "--model", "deepseek-v3", "--tokens", 128
    assert "1,908,410,496 bytes" in command(*flags).out
    assert "DeepEP" not in command(*flags, "--topology", "ascend-a3").out
    assert plan("cann-a3", protocol="hierarchical").deepep.library == NORMAL


def test_traffic_that_deepep_would_not_send_gets_a_note():
    assert "use --protocol hierarchical" in plan(NORMAL).notes[0]
    assert "use --protocol counter" in plan(LOW_LATENCY, protocol="dedup").notes[0]
    assert "use --quant none or fp8" in plan(LOW_LATENCY, quant="int8").notes[0]


def test_normal_mode_on_one_node_takes_the_widest_tokens_only_in_fp8():
    sizes = {"ranks": 8, "hidden": 8192, "protocol": "dedup"}
    assert plan(NORMAL, quant="fp8", **sizes).operator_limits == []
    assert plan(NORMAL, quant="none", **sizes).operator_limits == [
        "DeepEP's normal mode takes at most 16,352 bytes a token on one node, not 16,384"
    ]
