"""Where Stackwire keeps what belongs to the user and not to one graph."""

import os
import tempfile
from pathlib import Path


def _user_path(own_variable: str, xdg_variable: str, xdg_default: str, name: str) -> Path:
    if chosen := os.environ.get(own_variable):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get(xdg_variable) or Path.home() / xdg_default, "stackwire", name)


def tools_folder() -> Path:
    return _user_path("STACKWIRE_TOOLS", "XDG_CACHE_HOME", ".cache", "tools")


def sandbox_folder() -> Path:
    return _user_path("STACKWIRE_SANDBOX", "XDG_STATE_HOME", ".local/state", "sandbox")


def key_file() -> Path:
    return _user_path("STACKWIRE_KEY_FILE", "XDG_CONFIG_HOME", ".config", "key.txt")


def run_folder(run_mark: str) -> Path:
    """Return the private folder of a run's workers.

    In memory where possible: the provider copies kubeconfigs into it.
    """
    memory = Path("/dev/shm")
    return (
        memory if os.access(memory, os.W_OK) else Path(tempfile.gettempdir())
    ) / f"stackwire-{run_mark}"


def earlier_files_folder(run_mark: str) -> Path:
    """Return the private folder into which a rollback unpacks the files of its revision."""
    return run_folder(f"{run_mark}-files")
