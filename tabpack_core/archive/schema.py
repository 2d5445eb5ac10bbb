"""What the header holds. Only these fields are saved, so a change here is a new version."""

from collections.abc import Iterable
from typing import Any

FORMAT_VERSION = 7

# A dict is an object with exactly those keys, a list has items of one form, and a tuple offers
# alternatives.
_COLUMN = {"position": int, "kind": str}
NUMERIC_COLUMN = _COLUMN | {"spelling": str, "is_percent": bool, "strays": [str]}
CATEGORY = _COLUMN | {"levels": [str], "n_one_hot": int, "flags_missing": bool, "words": [str]}
BAG = CATEGORY | {"width": int, "order": [int], "sizes": [float]}
CALIBRATION = {name: [float] for name in ["stretches", "shifts", "atoms", "radii", "coverages"]}
TASK = {
    "classes": ([(str, bool, float)], None),
    "quantiles": ([float], None),
    "is_median": bool,
    "center": float,
    "scale": float,
    "power": (float, None),
    "is_nonnegative": bool,
    "has_intervals": bool,
    "calibration": (CALIBRATION, None),
    "odds": ([float], None),
    "line": ([float], None),
}
CALENDAR = {"column": int, "start": float, "end": float, "parts": [str], "proxies": [int]}
MEMBER: dict[str, type] = dict.fromkeys(["depth", "width", "d_embedding", "d_level", "seed"], int)
MEMBER |= dict.fromkeys(["activation", "numeric_transform", "gates", "optimizer"], str)
MEMBER |= dict.fromkeys(["dropout", "sigma", "smoothing", "muon_lr", "adamw_lr"], float)
MEMBER |= {"weight_decay": float, "sharpness": float, "contrasts": int, "holds": bool}
HEADER = {
    "format_version": int,
    "names": ([str], None),
    "task": TASK,
    "columns": [(NUMERIC_COLUMN, BAG, CATEGORY)],
    "statistics": [{"columns": [int], "of_words": bool}],
    "calendars": [CALENDAR],
    "n_gaps": int,
    "n_contrasts": int,
    "n_background": int,
    "selected": [{"member": MEMBER, "step": int, "weight": float}],
}


def pick(instance: Any, form: Iterable[str]) -> dict[str, Any]:
    """Return the attributes that `form` lists."""
    return {name: getattr(instance, name) for name in form}


def mismatch(value: Any, form: Any, path: str = "header") -> str | None:
    """Return the path of a part of `value` that does not have its form."""
    if isinstance(form, tuple):
        paths = [mismatch(value, option, path) for option in form]
        return None if None in paths else paths[-1]
    if isinstance(form, dict) and isinstance(value, dict) and value.keys() == form.keys():
        parts = (mismatch(value[key], form[key], f"{path}.{key}") for key in form)
    elif isinstance(form, list) and isinstance(value, list):
        parts = (mismatch(item, form[0], path) for item in value if type(item) is not form[0])
    else:
        return (
            None if value is form or type(value) in (form, int if form is float else form) else path
        )
    return next(filter(None, parts), None)
