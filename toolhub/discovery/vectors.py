"""The definitions that local and remote embedding models share."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from toolhub.common.errors import ToolhubError

Vectors = NDArray[np.float32]
Progress = Callable[[str], None]


class ModelUnavailable(ToolhubError):
    pass


def normalize_vectors(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return scaled
