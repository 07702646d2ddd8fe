"""What `--model` names: a preset, a config.json, a checkpoint folder or a Hugging Face id."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._io.reading import read_json_object, reason
from moecomm._model.checkpoint import CheckpointWeights, checked_files
from moecomm._model.config import other_norm, read_config, weight_block
from moecomm._model.layers import listed, moe_layer
from moecomm._model.layouts import Layout, layout_of, overlooked_layers
from moecomm._model.model import Model, Weights
from moecomm._model.presets import PRESETS
from moecomm._model.shards import Shards, weight_files
from moecomm._model.sources import CONFIG, Folder, HubName, HubRepo, could_be_hub_id
from moecomm._model.storage import other_quantisation

_MOST_CONFIG_MIB = 16
_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".index.json")


def load_model(source: str) -> Model:
    """Read a model's sizes and routing rule. This downloads no weights."""
    if source in PRESETS:
        return PRESETS[source]
    place = _resolve(source)
    model, doubt = read_config(_config_values(place, source), source)
    if isinstance(place, Path):
        return model  # its weights are seeded, so no doubt makes them wrong
    if isinstance(place, HubRepo):
        name = HubName(source)
        name.repo = place
        model = replace(model, name=name)
    if model.unsupported:
        return model
    try:
        shards = Shards(place, source)
        layout = _layout(shards, model, model.moe_layers)
    except InputError:
        # The sizes stand without the weights, and `load_weights` says what is wrong.
        return replace(model, unsupported=doubt)
    if overlooked := overlooked_layers(shards.names, model):
        note = f"the checkpoint has experts in layers that are read as dense: {listed(overlooked)}"
        model = replace(model, notes=(*model.notes, note))
    if isinstance(layout, str):
        return replace(model, unsupported=layout)
    return replace(model, unsupported=doubt, only_doubted=doubt is not None)


def despite_doubt(model: Model) -> Model:
    """A model that is `only_doubted`, with experts that may run."""
    note = f"the checkpoint's experts run as plain SwiGLU, as asked, though {model.unsupported}"
    return replace(model, unsupported=None, only_doubted=False, notes=(*model.notes, note))


def load_weights(source: str, model: Model, *, layer: int) -> Weights | None:
    """Find and validate one MoE layer's weights, and download only the shards that hold them.

    A preset, a lone config and a model that is `unsupported` have none. Of a Hugging Face id,
    they are those of the commit that `model` was read from.
    """
    moe_layer(model, layer)
    if source in PRESETS or model.unsupported:
        return None
    if isinstance(place := place_of(source, model), Path):
        return None
    shards = Shards(place, source)
    if isinstance(layout := _layout(shards, model, [layer]), str):
        # Seeded weights must never stand in unannounced.
        raise InputError(f"cannot read {source!r}: {layout}; pass its config.json instead")
    values = _config_values(place, source)
    block = weight_block(values, source)
    return CheckpointWeights(
        model=model,
        layout=layout,
        layer=layer,
        block=block,
        files=checked_files(shards, layout, model, layer, block),
        place=place,
        other_norm=other_norm(values, source),
    )


def files_of(source: str, model: Model) -> list[Path]:
    """A lone config, or where all the files of a checkpoint are or would be."""
    if source in PRESETS:
        return []
    if isinstance(place := place_of(source, model), Path):
        return [place]
    config = place.find(CONFIG)
    return [config, *weight_files(config.parent)] if config else []


def place_of(source: str, model: Model) -> Path | Folder | HubRepo:
    """Where the files of a loaded model are."""
    if isinstance(model.name, HubName) and model.name == source:
        return model.name.repo
    return _resolve(source)


def _layout(shards: Shards, model: Model, layers: Iterable[int]) -> Layout | str:
    """The checkpoint's layout, or a phrase that says why it cannot be read in these layers."""
    if isinstance(layout := layout_of(shards.names, model), str):
        return layout
    shapes = (each for layer in layers for each in layout.shapes(model, layer).items())
    return other_quantisation(shards, shapes) or layout


def _resolve(source: str) -> Path | Folder | HubRepo:
    """A config file, or the place that holds a checkpoint. What is on disk comes first."""
    try:
        path = Path(source).expanduser()
        if source and path.is_dir():
            return Folder(path.absolute())
        if source and path.exists():
            if path.name.endswith(_WEIGHTS_SUFFIXES):
                raise InputError(f"{source!r} is only a part of a checkpoint; pass its folder")
            return path
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read {source!r}: {reason(error)}; check the path") from error
    if could_be_hub_id(source):
        return HubRepo.pinned(source)
    raise InputError(
        f"model {source!r} does not exist; pass a preset ({', '.join(PRESETS)}), a config.json, "
        "a checkpoint folder or a Hugging Face id (owner/name, or owner/name@revision)"
    )


def _config_values(place: Path | Folder | HubRepo, source: str) -> dict[str, Any]:
    path = place if isinstance(place, Path) else place.find(CONFIG)
    if path is None:
        raise InputError(f"{source!r} has no {CONFIG}; pass the folder that holds the checkpoint")
    return read_json_object(path, _MOST_CONFIG_MIB)
