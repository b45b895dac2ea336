"""Imports Pulumi once, and forks a worker for each connection that the engine sends.

The server has one thread and never starts gRPC, which makes forking safe. When the engine exits or
is killed, the server waits for the workers to exit, and removes the run's private folder.
"""

import gc
import os
import shutil
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from pydantic import BaseModel

from stackwire.contract.entry_points import registered
from stackwire_engine.state.pulumi_cli import BACKEND_VARIABLE, RUN_VARIABLE
from stackwire_engine.state.storage import storage_at
from stackwire_engine.system import run_folder


def main(preload: list[str]) -> None:
    gc.disable()
    sys.path[:] = os.environ["STACKWIRE_PYTHON_PATH"].split(os.pathsep)
    os.environ |= {"GRPC_ENABLE_FORK_SUPPORT": "false", "GRPC_VERBOSITY": "NONE"}
    # Unlike Go, gRPC would send even local calls to Pulumi through `https_proxy`.
    exempt = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
    os.environ["no_grpc_proxy"] = ",".join(filter(None, ["127.0.0.1", "localhost", exempt]))  # noqa: SIM112
    from stackwire_engine.worker.process import serve

    for module in preload:
        with suppress(Exception):  # A worker that needs the module reports the error.
            import_module(module)
    with suppress(Exception):
        if storage := storage_at(os.environ.pop(BACKEND_VARIABLE)):
            storage.preload()
    registered("claims")  # Reading the entry points is slow, and every worker needs them.
    _build_validators(BaseModel)
    gc.freeze()
    gc.enable()
    folder = run_folder(os.environ[RUN_VARIABLE])
    folder.mkdir(mode=0o700)
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if os.fork() == 0:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.setsid()
                serve(Connection(descriptors[0]), folder / str(os.getpid()))
            os.close(descriptors[0])
    _reap(0)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def _build_validators(model: type[BaseModel]) -> None:
    """Build every pydantic validator before forking, so that the workers need not each do it."""
    for subclass in model.__subclasses__():
        with suppress(Exception):
            subclass.model_rebuild()
        _build_validators(subclass)


def _reap(flags: int) -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, flags)[0]:
            pass


if __name__ == "__main__":
    main(sys.argv[1:])
