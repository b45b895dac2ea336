"""The main function of a worker process: receive one job, reply, and kill all child processes."""

import os
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import NoReturn

from stackwire import Secret
from stackwire.contract.provider import secrets_in_login
from stackwire.document.files import private_files
from stackwire_engine.reporting.failures import describe_error, retry_class_of
from stackwire_engine.system import kill_session
from stackwire_engine.worker.operations import perform
from stackwire_engine.worker.protocol import HOST_UPDATES, Channel, Job, LogStream, Reply
from stackwire_engine.worker.update_host import UpdateHost


def serve(connection: Connection, folder: Path) -> NoReturn:
    try:
        os.set_inheritable(connection.fileno(), False)
        connection.send(os.getpid())
        channel = Channel(connection)
        job = connection.recv()
        Thread(target=_listen_for_stop, args=[connection, channel], daemon=True).start()
        os.dup2(1, 2)
        if job == HOST_UPDATES:
            folder.mkdir()
            os.chdir(folder)
            host = UpdateHost(folder)
            channel.send(Reply())
            host.serve()
        sys.stdout = sys.stderr = LogStream(channel)
        reply = _run_job(job, channel, folder)
        shutil.rmtree(folder, ignore_errors=True)
        channel.send(reply)
    finally:
        _exit()


def _run_job(job: Job, channel: Channel, folder: Path) -> Reply:
    target = job.target
    channel.secrets += map(Secret, (*target.key.passphrases, *job.credentials.values()))
    channel.secrets += [secrets_in_login(*credential) for credential in job.credentials.items()]
    try:
        backend = replace(target.backend, cli=target.backend.cli.within(folder))
        os.chdir(folder)
        with private_files(folder, job.credentials):
            return perform(replace(job, target=replace(target, backend=backend)), channel)
    except BaseException as error:
        return Reply(
            failure=channel.redact(describe_error(error)), failure_type=retry_class_of(error)
        )


def _listen_for_stop(connection: Connection, channel: Channel) -> None:
    with suppress(EOFError, OSError):
        while connection.recv():
            channel.stopping.set()
            channel.on_stop()
    _exit()


def _exit() -> NoReturn:
    try:
        kill_session(os.getpid())
    finally:
        os._exit(0)
