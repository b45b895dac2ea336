"""Clients for AWS's API that sign in as its provider does."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from stackwire import StackwireError

_CONFIG = Config(connect_timeout=15, retries={"mode": "standard", "max_attempts": 5})


@contextmanager
def aws_client(service: str, region: str, login: Mapping[str, str]) -> Iterator[Any]:
    """Yield a client whose errors become Stackwire's. `login` has the provider's settings."""
    try:
        keys = login.get("accessKey"), login.get("secretKey")
        yield _client(service, region, login.get("profile"), *keys)
    except NoCredentialsError:
        remedy = "Set `access_key` and `secret_key`, a `profile`, or AWS's own variables."
        raise StackwireError("there are no credentials for AWS", remedy) from None
    except (BotoCoreError, ClientError) as error:
        raise StackwireError(f"AWS, in {region}: {error}") from None


def error_code(error: ClientError) -> str:
    return str(error.response["Error"]["Code"])


@lru_cache
def _client(
    service: str, region: str, profile: str | None, access_key: str | None, secret_key: str | None
) -> Any:
    return botocore.session.Session(profile=profile).create_client(
        service,
        region,
        aws_access_key_id=access_key,
        aws_secret_access_key=secret_key,
        config=_CONFIG,
    )
