import math

import pytest

from tests.moecomm.clients.deepep.simulated import Buffer, Config, is_unwritten, on_buffers, torch

# isort: split
from moecomm._clients.deepep.events import EventHandle, EventOverlap
from moecomm._clients.deepep.testing import bench, bench_kineto
from moecomm._clients.device import streams


def test_the_size_hints_of_worked_examples():
    assert Buffer.get_low_latency_rdma_size_hint(128, 7168, 8, 288) == (
        4 * 288 * 128 * (14336 + 224) + 2 * 1152 + 128
    )
    config = Config(4, 6, 100, 7, 30)  # two channels, and RDMA queues of five whole chunks
    assert config.get_nvl_buffer_size_hint(1000, 4) == 2_444_800 + 256  # 8 * 20 B of counters
    assert config.get_rdma_buffer_size_hint(1000, 8) == 0
    assert config.get_rdma_buffer_size_hint(1000, 24) == 12 * 35 * 3072 + 896  # 12 * 72 B


def test_recommended_configs_follow_the_number_of_sms(monkeypatch):
    monkeypatch.setattr(Buffer, "num_sms", Buffer.num_sms)
    assert Buffer.num_sms == 20
    Buffer.set_num_sms(8)
    for config, queue in [
        (Buffer.get_dispatch_config(16), 140),
        (Buffer.get_combine_config(16), 132),
    ]:
        assert config.get_rdma_buffer_size_hint(1000, 16) == 16 * (72 + queue * 3072)


def test_local_buffer_tensors_share_their_memory():
    def program(buffer):
        words = buffer.get_local_buffer_tensor(torch.int32)
        buffer.get_local_buffer_tensor(torch.uint8, torch.Size([2, 2]), offset=8).fill_(1)
        other = buffer.get_local_buffer_tensor(torch.bfloat16, use_rdma_buffer=True)
        with pytest.raises(RuntimeError, match="the end of the tensor is 132, but must be at most"):
            buffer.get_local_buffer_tensor(torch.int32, torch.Size([32]), offset=4)
        return words.shape, words[1:4].tolist(), other.shape, other.any()

    results = on_buffers(program, 1, num_nvl_bytes=128, num_rdma_bytes=256)
    assert results == [((32,), [0, 0x01010101, 0], (128,), False)]


def captured_on_the_stream(buffer):
    with streams.stream(buffer.get_comm_stream()):
        event = buffer.capture()
    event.current_stream_wait()


@pytest.mark.parametrize(
    "wait",
    [
        lambda buffer: streams.synchronize(),
        lambda buffer: streams.current_stream().wait_stream(buffer.get_comm_stream()),
        captured_on_the_stream,
        Buffer.destroy,
    ],
)
def test_other_waits_end_a_call_too(wait):
    def program(buffer):
        per_rank, *_, event = buffer.get_dispatch_layout(torch.tensor([[0]]), 1, async_finish=True)
        buffer.capture().current_stream_wait()  # which is the client's stream, and so no such wait
        assert is_unwritten(per_rank)
        wait(buffer)
        assert per_rank.tolist() == [1] and not streams.outstanding
        event.current_stream_wait()

    on_buffers(program, 1, explicitly_destroy=True)


def test_an_overlap_with_no_event_can_be_entered_but_not_waited_for():
    with EventOverlap() as overlap, pytest.raises(RuntimeError, match="pass async_finish=True"):
        overlap.current_stream_wait()


def test_an_overlap_runs_its_hook_once_and_releases_its_event_if_asked():
    overlap, calls = EventOverlap(EventHandle()), []
    overlap.register_hook_after_wait(lambda: calls.append("hook"))
    with pytest.raises(RuntimeError, match="takes only one"):
        overlap.register_hook_after_wait(print)
    with overlap:
        assert not calls
    assert overlap.event is not None
    with overlap(release_handle=True):
        pass
    assert (calls, overlap.event) == (["hook"], None)


def test_the_benchmarks_are_cheap_and_say_that_no_time_is_a_devices():
    calls = []
    with pytest.warns(UserWarning, match="its times are not a device's"):
        mean, least, most = bench(lambda: calls.append("run"), post_fn=lambda: calls.append("post"))
    with pytest.warns(UserWarning, match="runs nothing and gives NaN"):
        assert math.isnan(bench_kineto(calls.clear, "a"))
        (_, _), (_, last) = bench_kineto(calls.clear, ("a", "b"), num_kernels_per_period=2)
    assert calls == ["run", "post"] and mean == least == most > 0 and math.isnan(last)
    with pytest.raises(RuntimeError, match="trace_path is not supported"):
        bench_kineto(calls.clear, "a", trace_path="trace.json")
