"""What `--model` names: a preset, a config.json, a checkpoint folder or a Hugging Face id."""

from pathlib import Path
from typing import Any

from moecomm._errors import InputError
from moecomm._files.checkpoint import open_layer
from moecomm._files.families import family_of, model_from
from moecomm._files.presets import PRESETS
from moecomm._files.reading import read_json_object, reason
from moecomm._files.sources import CONFIG, Folder, HubRepo, could_be_hub_id
from moecomm._layer.model import Model, Weights


def load_model(source: str) -> Model:
    """Read a model's sizes. Of a Hugging Face id, this downloads only the config."""
    if source in PRESETS:
        return PRESETS[source]
    return model_from(_read_config(_resolve(source), source), source)


def load_weights(source: str, model: Model, *, layer: int) -> Weights | None:
    """Find and validate one layer's weights. A preset or a lone config has none."""
    if not 0 <= layer < model.layers:
        raise InputError(
            f"layer {layer} is out of range: {model.name!r} has {model.layers} layers; "
            f"choose one from 0 to {model.layers - 1}"
        )
    if source in PRESETS or isinstance(place := _resolve(source), Path):
        return None
    return open_layer(place, family_of(_read_config(place, source), source), model, layer=layer)


def _resolve(source: str) -> Path | Folder | HubRepo:
    """A config file, or the place that holds a checkpoint. What is on disk comes first."""
    try:
        path = Path(source).expanduser()
        if source and path.is_dir():
            return Folder(path.absolute())
        if source and path.exists():
            if path.suffix in (".safetensors", ".bin") or path.name.endswith(".index.json"):
                raise InputError(f"{source!r} is only a part of a checkpoint; pass its folder")
            return path
    except (OSError, RuntimeError) as error:
        raise InputError(f"cannot read {source!r}: {reason(error)}; check the path") from error
    if could_be_hub_id(source):
        return HubRepo(source)
    raise InputError(
        f"model {source!r} does not exist; pass a preset ({', '.join(PRESETS)}), a config.json, "
        "a checkpoint folder or a Hugging Face id (owner/name)"
    )


def _read_config(place: Path | Folder | HubRepo, source: str) -> dict[str, Any]:
    path = place if isinstance(place, Path) else place.find(CONFIG)
    if path is None:
        raise InputError(f"{source!r} has no {CONFIG}; pass the folder that holds the checkpoint")
    return read_json_object(path)
