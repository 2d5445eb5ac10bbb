"""A fitted ensemble, encoding included, as one ONNX graph. See docs/saved-models.md."""

try:
    import onnx  # noqa: F401
except ImportError as error:
    raise ImportError("ONNX export needs onnx: pip install 'tabpack-autogluon[onnx]'") from error

from tabpack_core.export.model import to_onnx

__all__ = ["to_onnx"]
