"""AWS API clients that use the same credentials as the AWS provider."""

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
    """Yield a botocore client, and convert its errors to `StackwireError`.

    `login` holds the AWS provider's `accessKey`, `secretKey` and `profile` settings.
    """
    try:
        keys = login.get("accessKey"), login.get("secretKey")
        yield _client(service, region, login.get("profile"), *keys)
    except NoCredentialsError:
        remedy = (
            "Set `access_key` and `secret_key`, a `profile`, or AWS's standard environment "
            "variables."
        )
        raise StackwireError("no AWS credentials were found", remedy) from None
    except (BotoCoreError, ClientError) as error:
        raise StackwireError(f"an AWS request in {region} failed: {error}") from None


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
