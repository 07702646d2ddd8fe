"""The script as a user runs it, on a tiny checkpoint that transformers saves."""

import json
import math
import random
import sys
from pathlib import Path

import pytest

from scripts.model_quality.__main__ import main
from scripts.model_quality.windows import cut_into_windows
from tests.model_quality import plain
from tests.moecomm.command import Done, spawn
from tests.moecomm.model.tiny import build, save_with_tokenizer

transformers = pytest.importorskip("transformers")
safetensors_torch = pytest.importorskip("safetensors.torch")

LETTERS = "abcdef"  # the tokenizer's ids, from 0
TEXT = "".join(random.Random(0).choices(LETTERS, k=83))


@pytest.fixture
def flags(tmp_path):
    save_with_tokenizer("granitemoe", tmp_path)
    (tmp_path / "text").write_text(TEXT)
    sizes = "--tokens", 45, "--window", 5
    return "--model", tmp_path, "--text", tmp_path / "text", "--formats", "int4", *sizes


@pytest.fixture
def quality(flags, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def quality(*more):
        capsys.readouterr()
        return Done(main([*map(str, flags + more)]), *capsys.readouterr())

    return quality


@pytest.mark.slow
def test_the_figures_are_those_of_plain_loops(quality, monkeypatch):
    monkeypatch.setattr("scripts.model_quality.passes._TOKENS_A_PASS", 20)  # 4, 4 and 1 windows
    data = quality("--formats", "int4, none/mxfp8,int4/none", "--json").json
    windows = [[*map(LETTERS.index, TEXT[start : start + 5])] for start in range(0, 81, 9)]
    unchanged = build("granitemoe").requires_grad_(False)
    old_losses = [plain.scores(unchanged, unchanged, window)[0] for window in windows]
    old_perplexity = math.exp(sum(old_losses) / 9)
    assert data["unchanged"]["perplexity"] == pytest.approx(old_perplexity, 1e-5)
    assert (data["schema_version"], data["moe_layers"]) == (1, 2)
    assert [row["formats"] for row in data["rows"]] == ["none/none", "int4/none", "none/mxfp8"]
    for row in data["rows"]:
        changed = build("granitemoe").requires_grad_(False)
        plain.put_wire_into(changed, *row["formats"].split("/"))
        each = [plain.scores(changed, unchanged, window) for window in windows]
        losses, kls, agreements = zip(*each, strict=True)
        extra = plain.estimate([new - old for new, old in zip(losses, old_losses, strict=True)])
        ratio = math.exp(sum(losses) / 9) / old_perplexity
        change = {"value": ratio - 1, "standard_error": ratio * extra["standard_error"]}
        assert row["perplexity"] == pytest.approx(ratio * old_perplexity, 1e-4)
        assert row["perplexity_change"] == pytest.approx(change, abs=1e-4)
        assert row["kl"] == pytest.approx(plain.estimate(kls), 0.02)
        assert row["top1_agreement"] == pytest.approx(plain.estimate(agreements))
    assert data["rows"][1]["top1_agreement"]["value"] < 1


def test_each_window_has_the_start_token_of_a_tokenizer_that_gives_one():
    vocabulary = {"a": 0, "b": 1, "c": 2, "<s>": 3}
    tokenizer = transformers.GPT2Tokenizer(
        vocab=vocabulary, merges=[], bos_token="<s>", add_bos_token=True
    )
    windows = cut_into_windows(tokenizer, "abc" * 6, tokens=1000, window=3)
    assert windows.tolist() == [[3, 0, 1], [3, 2, 0], [3, 1, 2]] * 3


@pytest.mark.slow
def test_it_runs_as_a_module(flags):
    command = sys.executable, "-m", "scripts.model_quality", *flags
    done = spawn(*command, cwd=Path(__file__).parents[2])
    assert done.status == 0 and "9 windows of 5 tokens" in done.out and "| int4/none " in done.out


def last_error(done):
    """transformers may have written its progress before it."""
    assert (done.status, done.out) == (2, ""), done.err
    return done.err.splitlines()[-1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--formats int9", "--formats has 'int9': quant is 'int9'"),
        ("--formats int8/fp8", "--formats has 'int8/fp8': combine_quant is 'fp8'"),
        ("--formats int8,", "--formats has '': quant is ''"),
        ("--window 1", "--window is 1, but a prediction takes 2 tokens"),
        ("--tokens 39", "--tokens is 39, but a standard error takes 8 windows of 5"),
        ("--tokens 100 --window 11", "the text has 83 tokens, but"),
        ("--text absent", "cannot read 'absent'"),
        ("--model granite-1b", "'granite-1b' has no weights"),
        ("--model config.json", "'config.json' has no weights"),
    ],
)
def test_a_bad_flag_gets_one_line(quality, more, message):
    assert message in last_error(quality(*more.split()))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_position_embeddings": 4}, "--window is 5, but the model's context is 4"),
        ({"vocab_size": 5}, "the tokenizer gives the id 5, but the model knows 5 tokens"),
        ({"vocab_size": 9}, "transformers cannot load"),
        ({"vocab_size": 10**12}, "TiB in float32, but"),
    ],
)
def test_a_config_that_does_not_fit_gets_one_line(quality, change, message):
    config = Path("config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    assert message in last_error(quality())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "lacks 1 tensor, such as 'model.norm"),
        (lambda tensors: tensors["model.norm.weight"].fill_(math.nan), "unchanged model gives NaN"),
    ],
)
def test_damaged_weights_get_no_figures(quality, damage, message):
    tensors = safetensors_torch.load(Path("model.safetensors").read_bytes())
    damage(tensors)
    safetensors_torch.save_file(tensors, "model.safetensors")
    assert message in last_error(quality())


def test_a_family_whose_experts_cannot_be_reached_is_refused(quality):
    transformers.JetMoeConfig(num_hidden_layers=2).save_pretrained("other")
    assert "has 2 MoE layers, but 0 use" in last_error(quality("--model", "other"))
