"""Each parser, with sound files to start from and the words that it knows."""

import base64
import io
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from moecomm._errors import InputError
from moecomm._fit.table import read_timings
from moecomm._model import settings
from moecomm._model.families import FAMILIES
from moecomm._model.loading import load_model, load_weights
from moecomm._model.model import Model
from moecomm._model.soundness import require_sound
from moecomm._plan.topology import PRESET_FOLDER
from moecomm._plan.topology_file import load_topology
from moecomm._workload.counts import read_counts
from moecomm._workload.expert_map import open_expert_map
from moecomm._workload.recordings import open_recording
from moecomm._workload.tensors import read_input, require_finite
from ranks import ReplayError
from ranks._job import Job
from ranks._search import tokens
from ranks._search.schedules import Sampled, Scripted
from scripts.fuzz.tensor_files import DTYPES, as_npz, as_safetensors

MODEL = Model(name="m", hidden=8, num_experts=4, top_k=2, width=8, layers=3, moe_layers=(1, 2))
OTHER_MODEL = replace(MODEL, top_k=1, copy_experts=1, moe_layers=())
JOB = Job(print, 2)
IDS = np.array([[[0, 0], [3, 1], [2, 0]], [[0, 0], [1, 2], [3, -1]]], "<i4")
NPY_WORDS = b"b1 u1 u8 f2 f4 f16 c8 U1 V0 O M8 a4 i4,i4 2L True".split()


class Target(NamedTuple):
    read: Callable[[Path], object]
    seeds: Sequence[bytes]
    words: Sequence[bytes] = ()
    error: type[Exception] = InputError


def with_a_model(read):
    """The file's length picks the model, so that the fuzzer can steer it."""
    return lambda file: read(file, OTHER_MODEL if file.stat().st_size % 2 else MODEL)


def read_sound_config(file):
    """What a config gives must pass the checks of a `Model` that a user has made."""
    model = load_model(str(file))
    try:
        require_sound(model)
    except InputError as error:
        raise AssertionError(error) from None
    return model


def read_tokens_file(file):
    """The first word picks the container. Any other file is read as it is."""
    pack = {b"npz": as_npz, b"saf": as_safetensors}.get((data := file.read_bytes())[:3], bytes)
    (packed := file.with_name("packed")).write_bytes(pack(data))
    batch = read_input(packed, MODEL, ranks=2)
    require_finite(packed, batch, np.dtype(np.float16), ranks=2)
    return batch


def read_checkpoint(file):
    """Tensors, and below them perhaps an index, whose shard they then are."""
    tensors, brace, index = file.read_bytes().partition(b"{")
    (folder := file.with_name("sharded" if brace else "single")).mkdir(exist_ok=True)
    family = "gpt_oss" if tensors.startswith(b"gpt_oss") else "granitemoe"
    (folder / "config.json").write_text(json.dumps({"model_type": family, **CHECKPOINT_SIZES}))
    (folder / ("shard" if brace else "model.safetensors")).write_bytes(as_safetensors(tensors))
    if brace:
        (folder / "model.safetensors.index.json").write_bytes(brace + index)
    weights = load_weights(str(folder), load_model(str(folder)), layer=0)
    return weights and (weights.router(), weights.router_bias(), weights.expert(1), weights.norm())


def read_token(file):
    text = file.read_bytes().decode(errors="surrogateescape")
    return tokens.decode(JOB, text).schedule.scheduler()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def as_json(*values):
    return [json.dumps(value).replace(', "', ',\n"').encode() for value in values]


def quoted(words):
    return as_json(*sorted(words))


def in_base64(data):
    return base64.b64encode(data).decode()


read_routing = with_a_model(lambda file, model: open_recording(file, model)(1))

TABLE = Target(
    read_routing,
    [
        b"3,1\n2,0\n1,-1\n",
        b",0,1\n0,3,1\n1,2,0\n2,1,3\n",
        b"sep=;\nA title\n# a comment\ntoken;expert_0;expert_1;weight\n0;3,0;1,0;0,5\n1;2;0;1\n",
        b"layer\ta\tb\nlayers.1\t3\t1\nlayers.2\t2\t0\nlayers.1\t0\t2\n",
        b"request,token,k,expert\na,0,0,3\na,0,1,1\na,1,1,2\na,1,0,0\n",
        b"token slot expert\n1 1 3\n1 2 1\n0 1 2\n0 2 0\n",
        "| e0 | e1 |\n| 3 | 1 |\n| 2 | 0 |\n".encode("utf-16"),
    ],
    b"layer block token pos k slot rank expert expert_1 e0 index step weight nan #N/A".split(),
)
RECORDING = Target(
    read_routing,
    [
        npy(IDS),
        npy(IDS[:, 1].astype(np.float16)),
        base64.b64encode(npy(IDS)),
        base64.b64encode(IDS.tobytes()),
        *as_json(
            IDS.tolist(),
            {"id": "a", "choices": [{"index": 0, "routed_experts": in_base64(npy(IDS))}]},
            {"response": {"body": {"prompt_routed_experts": IDS.tolist(), "choices": []}}},
            [{"meta_info": {"routed_experts": in_base64(IDS.tobytes())}}] * 2,
        ),
        b'event: a\ndata: {"sglext": {"routed_experts": [[3, 1]]}}\n\n'
        b'data: {"sglext": {"routed_experts": [[3, 1], [2, 0]]}}\n\ndata: [DONE]\n',
    ],
    quoted(["choices", "meta_info", "routed_experts", "routedExperts", "sglext", "id", "index"])
    + NPY_WORDS,
)
LOG = Target(
    read_routing,
    [
        b'{"num_experts": 4}\n{"layer": 1, "topk_ids": [3, 1]}\n{"layer": 2, "topk_ids": [2, 0]}\n',
        b'[{"layer": "layers.1", "experts": [[3, 1], [2.0, -1]]},\n'
        b'{"layer": 1, "experts": "[0 1]"}]',
        b'token,layer,topk_ids\n0,1,"[3, 1]"\n0,2,"tensor([2, 0], device=\'cpu\')"\n',
        b"# a comment\nexpert_ids;layer\n3 1;0\n(2, 0);1\n",
    ],
    [*quoted(["layer", "topk_ids", "num_experts"]), b"layer", b"topk_ids", b"experts"],
)
LOAD = Target(
    with_a_model(lambda file, model: read_counts(file, model).of_layer(1)),
    [
        npy(np.arange(24).reshape(2, 3, 4)),
        npy(np.arange(4.0)),
        *as_json({"logical_count": [[5, 0, 7, 1.5], [1, 2, 9, 4]]}, [5, 0, 7, 1]),
        b"5,0,7,1\n1,2,9,4\n",
        b"5\n0\n7\n1\n",
        b",0,1,2,3\n0,5,0,7,1\n1,1,2,9,4\n",
        b"layer;e0;e1;e2;e3;total\nlayer_1;1.234.567;0;7;1;9\nlayer_2;1;2;9;4;16\ntotal;6;2;9;5;9\n",
        b'layer,expert,count\n1,0,5\n1,3,"1,234"\n2,1,4\n',
    ],
    b'layer expert count total step index expert_3 layer_1 "logical_count"'.split() + NPY_WORDS,
)
DEVICES = {"device_count": 2, "device_list": [{"device_expert": [0, 1]}, {"device_expert": [3, 2]}]}
MAP = Target(
    with_a_model(lambda file, model: open_expert_map(file, model)(1, 2, 0)),
    [
        npy(np.array([[0, 1, 2, 3, 0, 1]] * 2)),
        npy(np.array([[[1, 1, 0, 0]], [[0, 1, 1, 1]]], np.float32)),
        *as_json(
            {"moe_layer_count": 2, "layer_list": [DEVICES] * 2},
            {"physical_to_logical_map": [[0, 1, 2, 3]] * 3},
            [3, 2, 1, 0],
        ),
    ],
    quoted([*DEVICES, "device_expert", "layer_list", "logical_count", "physical_to_logical_map"])
    + NPY_WORDS,
)
COLUMNS = b"phase,ranks,ranks_per_node,tokens,hidden,experts,top_k,once_per,row_bytes,time_us"
TIMINGS = Target(
    lambda file: read_timings(file, timed=True),
    [
        COLUMNS + b"\ndispatch,8,8,128,7168,256,8,expert,7392,77.5\n",
        b"A title\nseries;groups;top_groups;"
        + COLUMNS.replace(b",", b";")
        + b"\n# a comment\na;8;4;combine;16;8;4.096;7 168;256;8;node;14336;1.234,5\n",
        b"|" + COLUMNS.replace(b",", b"|") + b"|\n|---|---|\n|combine|2|2|1|8|4|2|rank|16|9|\n",
    ],
    [*COLUMNS.split(b","), b"series", b"groups", b"dispatch", b"node"],
)
TOPOLOGY = Target(
    lambda file: load_topology(str(file)),
    [file.read_bytes() for file in sorted(PRESET_FOLDER.glob("*.toml"))[:2]],
    b"version name mesh fitted [fitted] [[fitted]] inf nan 0xff 1979-05-27 07:32:00 {a=1}".split(),
)
TOKEN = Target(
    read_token,
    [
        tokens.encode(JOB, schedule, digest=12345).encode()
        for schedule in (Sampled(7, 300), Scripted(3), Scripted(0, ((2, (1, 4)), (200, (0, 9)))))
    ],
    error=ReplayError,
)
SIZES = {
    "hidden_size": 8,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "intermediate_size": 6,
    "num_hidden_layers": 3,
}
GROUPS = {"n_group": 2, "topk_group": 1, "scoring_func": "sigmoid", "norm_topk_prob": True}
CONFIG = Target(
    read_sound_config,
    as_json(
        *({"model_type": name, **SIZES, "rms_norm_eps": 1e-5} for name in FAMILIES),
        {"architectures": ["MixtralForCausalLM"], "text_config": {**SIZES, "moe_layers": [1, 2]}},
        {"model_type": "deepseek_v3", **SIZES, **GROUPS, "n_shared_experts": 1},
        {"ffn_config": SIZES, "hybrid_override_pattern": "ME*", "zero_expert_num": 2},
        {**SIZES, "mlp_layer_types": ["dense", "sparse", "hash_moe"], "swiglu_limit": 7.0},
    ),
    quoted([*settings.ALL, "model_type", "text_config", "ffn_config", "noaux_tc", "moe_other"]),
)
BATCH = b"""
hidden_states BF16 3,8 63
topk_ids I64 3,2 255
topk_weights F32 3,2 63
residual F16 3,8 0
output F64 3,8 0
"""
INPUT = Target(
    read_tokens_file,
    [b"npz" + BATCH, b"safetensors" + BATCH, b"npz\nhidden_states F32 1,2,8 0\n"],
    [*DTYPES, *BATCH.split(), b"data.pkl"],
)
CHECKPOINT_SIZES = {**SIZES, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}


def layer_of(block, tensors):
    lines = [f"{block}.{tensor}" for tensor in tensors] + ["post_attention_layernorm.weight F32 32"]
    return "".join(f"\nmodel.layers.0.{line} 56" for line in lines).encode()


def granite(dtype, *scales):
    matrices = [f"input_linear.weight {dtype} 4,64,32", f"output_linear.weight {dtype} 4,32,32"]
    return layer_of("block_sparse_moe", ["router.layer.weight F32 4,32", *matrices, *scales])


GPT_OSS = [
    *("router.weight BF16 4,32", "router.bias BF16 4"),
    *("experts.gate_up_proj_blocks U8 4,64,1,16", "experts.gate_up_proj_scales U8 4,64,1"),
    *("experts.down_proj BF16 4,32,32", "experts.down_proj_bias BF16 4,32"),
    "experts.gate_up_proj_bias BF16 4,64",
]
SHARD_OF = {line.split()[0].decode(): "shard" for line in granite("F16").strip().splitlines()}
CHECKPOINT = Target(
    read_checkpoint,
    [
        granite("BF16"),
        granite("F8_E4M3", *(f"{n}put_linear.weight_scale_inv F32 4,1,1" for n in ("in", "out"))),
        granite(
            "I8", "input_linear.weight_scale F32 4,64", "output_linear.weight_scale F16 4,32,1"
        ),
        b"gpt_oss" + layer_of("mlp", GPT_OSS),
        granite("F16") + b"\n" + as_json({"weight_map": SHARD_OF})[0],
    ],
    [*DTYPES, b'"shard"', b'"../shard"', b'"config.json"', b'"."', b'"weight_map"'],
)

TARGETS = {
    "table": TABLE,
    "recording": RECORDING,
    "log": LOG,
    "load": LOAD,
    "map": MAP,
    "timings": TIMINGS,
    "topology": TOPOLOGY,
    "token": TOKEN,
    "config": CONFIG,
    "input": INPUT,
    "checkpoint": CHECKPOINT,
}
