"""Measure what wire formats cost a whole model: perplexity, KL and top-1 agreement.

    scripts/setup transformers
    python -m scripts.model_quality --text story.txt --formats int8,mxfp4,none/int8,fp8/mxfp8

Every MoE layer of a transformers model sends its rows through moecomm.Exchange, and the model's
predictions are compared with those that it makes unchanged, in float32.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import moecomm
from moecomm import InputError
from moecomm._model.loading import place_of
from moecomm._model.presets import PRESETS
from scripts.model_quality import checks, report
from scripts.model_quality.passes import measure
from scripts.model_quality.windows import MOST_CHARACTERS, check_sizes, cut_into_windows
from scripts.model_quality.wiring import Formats
from scripts.record_layer import (
    DEFAULT_MODEL,
    load_language_model,
    load_skeleton,
    load_tokenizer,
    read_text,
)


def parse_arguments(words: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m scripts.model_quality",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        help="a checkpoint folder or Hugging Face id (default: %(default)s)",
    )
    parser.add_argument("--text", required=True, metavar="FILE", help="the text to predict")
    parser.add_argument(
        "--formats",
        required=True,
        metavar="LIST",
        help="DISPATCH or DISPATCH/COMBINE, with commas between; none/none always comes first",
    )
    parser.add_argument(
        "--tokens", type=int, default=2048, help="at most this many (default: 2048)"
    )
    parser.add_argument("--window", type=int, default=256, help="tokens at a time (default: 256)")
    parser.add_argument("--json", action="store_true", help="print data in place of the table")
    return parser.parse_args(words)


def parse_formats(given: str, model: moecomm.Model) -> list[Formats]:
    """Each pair once, after none/none, and only if an exchange of this model would take it."""
    pairs = [Formats()]
    for entry in given.split(","):
        pairs.append(Formats(*map(str.strip, entry.split("/", 1))))
        try:
            pairs[-1].spec(num_experts=1, hidden=model.hidden, top_k=1, max_tokens=1)
        except InputError as error:
            raise InputError(f"--formats has {entry!r}: {error}") from error
    return list(dict.fromkeys(pairs))


def evaluate(arguments: argparse.Namespace) -> dict[str, Any]:
    """Checks all that it can before the weights are fetched."""
    check_sizes(arguments.tokens, arguments.window)
    text = read_text(arguments.text, MOST_CHARACTERS)
    model = moecomm.load_model(arguments.model)
    pairs = parse_formats(arguments.formats, model)
    if arguments.model in PRESETS or isinstance(place := place_of(arguments.model, model), Path):
        raise InputError(
            f"{arguments.model!r} has no weights; pass a checkpoint folder or a Hugging Face id"
        )
    skeleton = load_skeleton(place)
    checks.check_layers(skeleton, model)
    checks.check_memory(skeleton)
    windows = cut_into_windows(
        load_tokenizer(place), text, tokens=arguments.tokens, window=arguments.window
    )
    checks.check_windows(skeleton, windows)
    language_model = load_language_model(place)
    checks.check_layers(language_model, model)  # loading a quantised checkpoint replaces modules
    return report.as_data(
        *measure(language_model, windows, pairs),
        model=arguments.model,
        moe_layers=len(model.moe_layers),
        text=arguments.text,
        window=arguments.window,
    )


def main(words: list[str] | None = None) -> int:
    arguments = parse_arguments(words)
    try:
        data = evaluate(arguments)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(json.dumps(data, indent=2) if arguments.json else report.as_text(data))
    return 0


if __name__ == "__main__":
    sys.exit(main())
