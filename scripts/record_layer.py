"""Record what enters one MoE layer of a real model, as a file for `moecomm run --input`.

    scripts/setup transformers
    python scripts/record_layer.py --layer 10 --text README.md --output layer10.safetensors

The file holds `hidden_states` in bfloat16, and what transformers makes of exactly those values in
float32: `topk_ids`, `topk_weights` and the block's `output`. With --before-norm it holds
`hidden_states` and `residual`, whose sum enters the layer's norm, for `moecomm run --norm`.
"""

import argparse
import codecs
import sys
from typing import Any

import ml_dtypes

from moecomm._errors import InputError
from moecomm._io.reading import existing_file, parsing, reason
from moecomm._model.loading import load_model, load_weights, place_of
from moecomm._model.sources import Folder, HubRepo
from moecomm._workload.tensors import check_output, write_tensors


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="ibm-granite/granite-3.1-1b-a400m-instruct",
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


def read_text(name: str) -> str:
    path = existing_file(name)
    with parsing(path, "UTF-8 text"):
        utf16 = path.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = path.read_text("utf-16" if utf16 else "utf-8-sig")
    if not text.strip():
        raise InputError(f"{name!r} is empty; pass a file with some text in it")
    return text


def load(place: Folder | HubRepo, text: str, max_tokens: int) -> tuple[Any, Any]:
    """The decoder in float32, and the text's token ids."""
    try:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer
    except ImportError as error:
        raise InputError(f"{reason(error)}; run scripts/setup transformers") from error
    on_hub = isinstance(place, HubRepo)
    source, revision = (place.id, place.revision) if on_hub else (str(place.path), None)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, revision=revision)
        decoder = AutoModelForCausalLM.from_pretrained(
            source, revision=revision, dtype=torch.float32, experts_implementation="eager"
        ).model
    except (OSError, ValueError) as error:
        raise InputError(
            f"transformers cannot load {source!r} ({reason(error)}); "
            "pass a whole checkpoint, with its tokenizer"
        ) from error
    prompt = tokenizer(text, return_tensors="pt", truncation=True, max_length=max_tokens)
    return decoder, prompt.input_ids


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
        decoder, token_ids = load(place, text, arguments.tokens)
        arrays = record(decoder, token_ids, layer, before_norm=arguments.before_norm)
        write_tensors(arguments.output, arrays)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"wrote {len(arrays['output'])} tokens of layer {layer} to {arguments.output}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
