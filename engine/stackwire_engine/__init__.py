"""Previews, runs and destroys graphs. The names here are the public API; the modules below are not."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stackwire_engine.events import (
    Event,
    FieldChange,
    Finished,
    Interrupted,
    Logged,
    Notice,
    ObjectChange,
    Outcome,
    PhaseBegan,
    PhaseEnded,
    Preparing,
    Progress,
    Refused,
    Started,
    Step,
)
from stackwire_engine.options import Options
from stackwire_engine.results import InstanceStatus, Launch

if TYPE_CHECKING:
    from stackwire_engine.engine import Engine
    from stackwire_engine.rendering import render
    from stackwire_engine.secrets.secrets_file import SecretsFile

__all__ = [
    "Engine",
    "Event",
    "FieldChange",
    "Finished",
    "InstanceStatus",
    "Interrupted",
    "Launch",
    "Logged",
    "Notice",
    "ObjectChange",
    "Options",
    "Outcome",
    "PhaseBegan",
    "PhaseEnded",
    "Preparing",
    "Progress",
    "Refused",
    "SecretsFile",
    "Started",
    "Step",
    "render",
]

# Loaded on first use: workers and the sandbox import this package too, and need none of them.
_LAZY = {
    "render": "stackwire_engine.rendering",
    "Engine": "stackwire_engine.engine",
    "SecretsFile": "stackwire_engine.secrets.secrets_file",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(name)
    return getattr(import_module(_LAZY[name]), name)
