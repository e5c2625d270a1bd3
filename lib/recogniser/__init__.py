"""A saved model that names the car in a new photo, or says that it does not know it."""

from importlib import import_module
from typing import Any

from lib.recogniser.model import Recogniser

# Each is imported when it is asked for, so that predicting loads no training code.
_HOMES = {
    "fit": "fitting",
    "from_run": "fitting",
    "suspect_labels": "labels",
    "explain": "explaining",
    "Explainer": "explaining",
}
_HOMES |= {"evaluate": "evaluation", "calibrate": "adjusting", "enrol": "adjusting"}
__all__ = ["Recogniser", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
