"""Record what enters one MoE layer of a real model, as a file for `moecomm run --input`.

    scripts/setup transformers
    python scripts/record_layer.py --layer 10 --text README.md --output layer10.safetensors

The file holds `hidden_states` in bfloat16, and what transformers makes of exactly those values in
float32: `topk_ids`, `topk_weights` and the block's `output`. With --before-norm it holds
`hidden_states` and `residual`, whose sum enters the layer's norm, for `moecomm run --norm`.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ml_dtypes
from safetensors import SafetensorError

from moecomm._errors import InputError
from moecomm._io.reading import existing_file, parsing, reason
from moecomm._model.loading import load_model, load_weights, place_of
from moecomm._model.sources import Folder, HubRepo
from moecomm._units import counted
from moecomm._workload.tensors import check_output, write_tensors

DEFAULT_MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a checkpoint folder or Hugging Face id (default: %(default)s)",
    )
    parser.add_argument("--layer", type=int, help="from 0 (default: the first MoE layer)")
    parser.add_argument(
        "--before-norm", action="store_true", help="record what enters the residual add and norm"
    )
    parser.add_argument("--text", required=True, metavar="FILE", help="the text to run")
    parser.add_argument("--tokens", type=int, default=256, help="at most this many (default: 256)")
    parser.add_argument("--output", required=True, metavar="FILE", help=".safetensors or .npz")
    arguments = parser.parse_args()
    if arguments.tokens < 1:
        parser.error(f"--tokens is {arguments.tokens}, but must be 1 or more")
    return arguments


def read_text(name: str, most_characters: int = -1) -> str:
    """UTF-8, UTF-16 or UTF-32. Nothing is replaced, since every character reaches the model."""
    path = existing_file(name)
    with parsing(path, "UTF-8 text"):
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        with path.open(encoding=encoding) as file:
            text = file.read(most_characters)
    if not text.strip():
        raise InputError(f"{name!r} is empty; pass a file with some text in it")
    return text


def load_tokenizer(place: Folder | HubRepo) -> Any:
    with _loading(place) as (transformers, where):
        return transformers.AutoTokenizer.from_pretrained(**where)


def load_language_model(place: Folder | HubRepo) -> Any:
    """The model in float32, from a checkpoint that has all its weights."""
    with _loading(place) as (transformers, where):
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            **where, dtype="float32", experts_implementation="eager", output_loading_info=True
        )
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"{where['pretrained_model_name_or_path']!r} lacks {counted(len(missing), 'tensor')}, "
            f"such as {missing[0]!r}, which transformers would fill at random: "
            "pass a whole checkpoint"
        )
    return model.requires_grad_(False)


def load_skeleton(place: Folder | HubRepo) -> Any:
    """The model's modules, for which no weights are fetched."""
    with _loading(place) as (transformers, where):
        import torch

        config = transformers.AutoConfig.from_pretrained(**where)
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(config)


@contextmanager
def _loading(place: Folder | HubRepo) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Gives transformers and the keywords that name `place`, and turns its errors into one line."""
    try:
        import torch  # noqa: F401  (transformers imports without it, and fails later)
        import transformers
    except ImportError as error:
        raise InputError(f"{reason(error)}; run scripts/setup transformers") from error
    on_hub = isinstance(place, HubRepo)
    source, revision = (place.id, place.revision) if on_hub else (str(place.path), None)
    try:
        yield transformers, {"pretrained_model_name_or_path": source, "revision": revision}
    except (OSError, RuntimeError, ValueError, SafetensorError) as error:
        raise InputError(
            f"transformers cannot load {source!r} ({reason(error)}); "
            "pass a whole checkpoint, with its tokenizer"
        ) from error


def record(decoder: Any, token_ids: Any, number: int, *, before_norm: bool) -> dict[str, Any]:
    import torch

    del decoder.layers[number + 1 :]  # later layers cannot affect this one
    layer = decoder.layers[number]
    block = getattr(layer, "block_sparse_moe", None) or layer.mlp
    norm = layer.post_attention_layernorm if before_norm else None
    entering, routing = {}, []
    for module in (layer, norm, block) if before_norm else (block,):
        module.register_forward_pre_hook(lambda module, args: entering.update({module: args[0][0]}))
    if getattr(block, "zero_expert_num", 0):  # LongCat hides its copy experts from `experts`
        block.router.register_forward_hook(lambda _, args, out: routing.append((out[2], out[1])))
    else:
        block.experts.register_forward_pre_hook(lambda _, args: routing.append(args[1:3]))
    with torch.inference_mode():
        decoder(input_ids=token_ids, use_cache=False)
        inputs = {"hidden_states": entering[block]}
        if before_norm:
            # The difference is attention's output, with any factor that the family gives it.
            residual = entering[layer]
            inputs = {"hidden_states": entering[norm] - residual, "residual": residual}
        # Run the block again on the rounded tokens, so that the file agrees with itself.
        inputs = {name: tensor.bfloat16().float() for name, tensor in inputs.items()}
        tokens = norm(sum(inputs.values())) if before_norm else inputs["hidden_states"]
        output = block(tokens[None])
        output = (output[0] if isinstance(output, tuple) else output)[0]  # gpt-oss adds its scores
        ids, weights = routing[-1]
        # Some families scale the experts' sum, and not the weights.
        weights = weights * getattr(block, "routed_scaling_factor", 1.0)
    return {name: tensor.numpy().astype(ml_dtypes.bfloat16) for name, tensor in inputs.items()} | {
        "topk_ids": ids.numpy(),
        "topk_weights": weights.numpy(),
        "output": output.numpy(),
    }


def checked_layer(source: str, layer: int | None, *, norm: bool) -> tuple[Folder | HubRepo, int]:
    """The checkpoint's place and the layer's number, once it is known that moecomm could run it."""
    model = load_model(source)
    if model.unsupported:
        raise InputError(f"moecomm cannot run {source!r} ({model.unsupported}); use another model")
    layer = model.moe_layers[0] if layer is None else layer
    if (weights := load_weights(source, model, layer=layer)) is None:
        raise InputError(
            f"{source!r} has no weights; pass a checkpoint folder or a Hugging Face id"
        )
    if norm:
        weights.norm()  # refuses a norm that moecomm does not compute
    return place_of(source, model), layer


def main() -> int:
    arguments = parse_arguments()
    try:
        check_output(arguments.output)
        text = read_text(arguments.text)
        place, layer = checked_layer(arguments.model, arguments.layer, norm=arguments.before_norm)
        prompt = load_tokenizer(place)(
            text, return_tensors="pt", truncation=True, max_length=arguments.tokens
        )
        model = load_language_model(place)
        arrays = record(model.model, prompt.input_ids, layer, before_norm=arguments.before_norm)
        write_tensors(arguments.output, arrays)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"wrote {len(arrays['output'])} tokens of layer {layer} to {arguments.output}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
