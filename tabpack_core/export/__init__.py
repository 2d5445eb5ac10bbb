"""A fitted ensemble, encoding included, as one ONNX graph. See docs/saved-models.md."""

from tabpack_core.export.inputs import onnx_inputs
from tabpack_core.export.model import to_onnx

__all__ = ["onnx_inputs", "to_onnx"]
