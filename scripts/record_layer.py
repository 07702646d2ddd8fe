"""Record what enters one MoE layer of a real model, as a file for `moecomm run --input`.

    scripts/setup transformers
    python scripts/record_layer.py --layer 10 --text README.md --output layer10.safetensors

The file holds `hidden_states` in bfloat16, and what transformers makes of exactly those values in
float32: `topk_ids`, `topk_weights` and the block's `output`.
"""

import argparse
import codecs
import sys
from typing import Any

import ml_dtypes

from moecomm._errors import InputError
from moecomm._files.models import load_model, load_weights
from moecomm._files.reading import existing_file, parsing, reason
from moecomm._files.tensors import check_output, write_tensors


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--model",
        default="ibm-granite/granite-3.1-1b-a400m-instruct",
        help="a checkpoint folder or Hugging Face id (default: %(default)s)",
    )
    parser.add_argument("--layer", type=int, default=0, help="counted from 0 (default: 0)")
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


def record(source: str, layer: int, text: str, max_tokens: int) -> dict[str, Any]:
    try:
        import torch
        from transformers import AutoModelForCausalLM, AutoTokenizer
    except ImportError as error:
        raise InputError(f"{reason(error)}; run scripts/setup transformers") from error
    try:
        tokenizer = AutoTokenizer.from_pretrained(source)
        decoder = AutoModelForCausalLM.from_pretrained(
            source, dtype=torch.float32, experts_implementation="eager"
        ).model
    except (OSError, ValueError) as error:
        raise InputError(
            f"transformers cannot load {source!r} ({reason(error)}); "
            "pass a whole checkpoint, with its tokenizer"
        ) from error
    prompt = tokenizer(text, return_tensors="pt", truncation=True, max_length=max_tokens)

    del decoder.layers[layer + 1 :]  # later layers cannot affect this one
    block = decoder.layers[layer].block_sparse_moe
    entering = []
    with torch.inference_mode():
        with block.register_forward_pre_hook(lambda _, inputs: entering.append(inputs[0])):
            decoder(input_ids=prompt.input_ids, use_cache=False)
        # Run the block again on the rounded tokens, so that the file agrees with itself.
        tokens = entering[0][0].bfloat16().float()
        _, weights, ids = block.router(tokens)
        output = block(tokens[None])[0]
    return {
        "hidden_states": tokens.numpy().astype(ml_dtypes.bfloat16),
        "topk_ids": ids.numpy(),
        "topk_weights": weights.numpy(),
        "output": output.numpy(),
    }


def main() -> int:
    arguments = parse_arguments()
    try:
        check_output(arguments.output)
        text = read_text(arguments.text)
        if (
            load_weights(arguments.model, load_model(arguments.model), layer=arguments.layer)
            is None
        ):
            raise InputError(
                f"{arguments.model!r} has no weights; pass a checkpoint folder or a Hugging Face id"
            )
        arrays = record(arguments.model, arguments.layer, text, arguments.tokens)
        write_tensors(arguments.output, arrays)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(f"wrote {len(arrays['output'])} tokens of layer {arguments.layer} to {arguments.output}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
