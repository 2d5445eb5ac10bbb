"""onnxruntime as a backend of `predictor.compile()`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tabpack_core.export.runtime import CompiledEnsemble


class OnnxCompiler:
    """Follows AutoGluon's compiler protocol, which has no base class."""

    name = "onnx"
    # Inside the model's pickle, a compiled ensemble goes wherever AutoGluon copies the model.
    save_in_pkl = True

    @staticmethod
    def can_compile() -> bool:
        return all(map(find_spec, ("onnx", "onnxruntime")))

    @staticmethod
    def compile(model: Any, path: str, input_types: Any = None) -> "CompiledEnsemble":
        from tabpack_core.export.runtime import CompiledEnsemble

        compiled = model if isinstance(model, CompiledEnsemble) else CompiledEnsemble(model)
        _ = compiled.session  # What cannot be exported fails now, not at the first prediction.
        return compiled
