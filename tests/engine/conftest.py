import os
from contextlib import nullcontext

import pytest

from harness import servers as backends


@pytest.fixture(
    params=[
        "folder",
        pytest.param("postgres", marks=pytest.mark.heavy("backends")),
        pytest.param("s3", marks=pytest.mark.heavy("backends")),
    ]
)
def backend(request, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    with (
        nullcontext("file://../shared state")
        if request.param == "folder"
        else getattr(backends, request.param)() as url
    ):
        yield url
