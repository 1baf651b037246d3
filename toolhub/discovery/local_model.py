"""Loads an ONNX sentence embedding model from a directory or from Hugging Face."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from django.utils.translation import gettext as _
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer

from toolhub.common.memory import release_free_memory
from toolhub.discovery.specs import EmbeddingModel
from toolhub.discovery.vectors import ModelUnavailable, Progress, Vectors, normalize_vectors

_MAX_TOKENS = 512
_load_lock = threading.Lock()
_loaded_models: dict[str, LocalModel] = {}


class LocalModel:
    def __init__(self, weights: str, tokenizer: str, pooling: str) -> None:
        options = onnxruntime.SessionOptions()
        # One thread leaves the CPU cores to calls. Disabling the arena releases memory after a long text.
        options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, 4
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [model_input.name for model_input in self._session.get_inputs()]
        self._tokenizer, self._pooling = Tokenizer.from_file(tokenizer).compile(), pooling
        self(["a test"], timeout_s=0)
        release_free_memory()

    def __call__(self, texts: list[str], /, *, timeout_s: float) -> Vectors:
        # No batching: a quantized model's output would depend on the other texts in the batch.
        return normalize_vectors(np.array(list(map(self._embed_text, texts)), dtype=np.float32))

    def _embed_text(self, text: str) -> Any:
        ids = np.array([self._tokenizer.encode(text, padding=None).ids[:_MAX_TOKENS]], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: inputs[name] for name in self._inputs})[0][0]
        return output if output.ndim == 1 else output.mean(0) if self._pooling == "mean" else output[0]


def load_model(model: EmbeddingModel, progress: Progress) -> LocalModel:
    if local_model := _loaded_models.get(model.key):
        return local_model
    with _load_lock:
        try:
            local_model = _loaded_models.get(model.key) or LocalModel(
                _resolve_model_file(model, model.file, progress),
                _resolve_model_file(model, "tokenizer.json", progress),
                model.pooling,
            )
        except Exception as error:
            # huggingface_hub, tokenizers and onnxruntime each raise their own exception types.
            reason = str(error).strip().partition("\n")[0][:200] or type(error).__name__
            raise ModelUnavailable(
                _("The model {name} could not be loaded: {why}").format(name=model.name, why=reason)
            ) from None
        # Cache at most two models: the serving model and its successor.
        for key in list(_loaded_models)[:-1]:
            del _loaded_models[key]
        return _loaded_models.setdefault(model.key, local_model)


def _resolve_model_file(model: EmbeddingModel, name: str, progress: Progress) -> str:
    if Path(model.name).is_absolute():
        return str(Path(model.name, name))
    if isinstance(cached := try_to_load_from_cache(model.name, name), str):
        return cached
    progress(_("Downloading {file} of {name} from Hugging Face…").format(file=name, name=model.name))
    return hf_hub_download(model.name, name, etag_timeout=10)
