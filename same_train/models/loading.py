"""Loads a base model through transformers."""

import hashlib
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

from same_kernels import open_backend
from same_kernels.interface import Backend, Shape
from same_train.checkpoints.manifest import Foundation
from same_train.errors import InvalidInput
from same_train.models.family import Family
from same_train.models.llava import Llava
from same_train.models.options import DEFAULT_MODELS, ModelOptions
from same_train.models.pixels import PixelMaker
from same_train.models.smolvlm import SmolVlm
from same_train.render import Renderer

_FAMILIES = {family.model_type: family for family in (Llava, SmolVlm)}


@dataclass(frozen=True)
class Weights:
    """transformers' model, and a hash that tells it from every other."""

    module: Any
    fingerprint: str


@dataclass(frozen=True)
class BaseModel:
    """All that is known of a model besides its weights."""

    backend: Backend[Any, Any]
    family: Family
    shape: Shape
    renderer: Renderer
    pixels: PixelMaker
    foundation: Foundation


def load_model(
    options: ModelOptions, backend: Backend[Any, Any] | None = None, weights: Weights | None = None
) -> tuple[BaseModel, Weights]:
    """`weights` are another process's, to share rather than load again."""
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    try:
        backend = backend or open_backend(device_of(options), options.dtype)
        name = options.model or DEFAULT_MODELS[backend.device.type]
        family = load_family(name, options.revision, options.picture_size)
        weights = weights or _load_weights(name, family.config, options, backend)
    except (OSError, ValueError) as error:
        raise InvalidInput(f"Cannot load the model. {error}") from error
    shape = _shape(family.config.text_config)
    pixels = PixelMaker(family, options.picture_fit, options.max_pixels)
    foundation = Foundation(
        model=Path(name).resolve().name if Path(name).is_dir() else name,
        revision=getattr(family.config, "_commit_hash", None) or options.revision,
        fingerprint=weights.fingerprint,
        pictures=pixels.preparation,
        rank=options.rank,
    )
    renderer = Renderer(family, shape.context)
    return BaseModel(backend, family, shape, renderer, pixels, foundation), weights


def load_family(name: str, revision: str | None = None, picture_size: int | None = None) -> Family:
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    text = config.get_text_config()
    if config.model_type not in _FAMILIES or text.model_type != "llama":
        raise ValueError(f"{name} is neither LLaVA-1.5 nor SmolVLM, the two families supported.")
    if text.attention_bias or text.mlp_bias or text.hidden_act != "silu":
        raise ValueError(f"{name} has biases or an activation that Llama does not.")
    processor = AutoProcessor.from_pretrained(name, revision=revision, trust_remote_code=False)
    return _FAMILIES[config.model_type](config, processor, picture_size)


def device_of(options: ModelOptions) -> str:
    if options.device != "auto":
        return options.device
    return "cuda" if torch.cuda.is_available() else "cpu"


def _load_weights(
    name: str, config: Any, options: ModelOptions, backend: Backend[Any, Any]
) -> Weights:
    if options.random_weights:
        with torch.random.fork_rng(), backend.device:
            torch.manual_seed(0)
            module = AutoModelForImageTextToText.from_config(config, dtype=backend.dtype)
    else:
        module, report = AutoModelForImageTextToText.from_pretrained(
            name, revision=options.revision, use_safetensors=True, output_loading_info=True
        )
        if report["missing_keys"]:
            raise ValueError(f"{name} lacks the tensor {min(report['missing_keys'])}.")
    fingerprint = fingerprint_of(module.eval().requires_grad_(False))
    # The CPU back end packs its own copies, straight from the mapped file.
    if backend.device.type != "cpu":
        for parameter in module.parameters():
            parameter.data = parameter.data.to(backend.device, backend.dtype)
        module.to(backend.device)
    return Weights(module, fingerprint)


def fingerprint_of(module: Any) -> str:
    """Hashes the last row of every matrix. Names are left out: transformers renames them."""
    rows = (weight[-1].float().cpu() for weight in module.parameters() if weight.ndim == 2)
    return hashlib.sha256(b"".join(sorted(row.numpy().tobytes() for row in rows))).hexdigest()[:16]


def _shape(text: Any) -> Shape:
    return Shape(
        layers=text.num_hidden_layers,
        hidden=text.hidden_size,
        ffn=text.intermediate_size,
        heads=text.num_attention_heads,
        kv_heads=text.num_key_value_heads,
        head_size=text.head_dim,
        vocab=text.vocab_size,
        context=text.max_position_embeddings,
        norm_eps=text.rms_norm_eps,
    )
