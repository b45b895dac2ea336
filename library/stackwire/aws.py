"""The credential args that all AWS units share."""

from typing import Self

from pydantic import model_validator

import stackwire
from stackwire import Invalid, Secret


class AwsCredentialArgs(stackwire.Args):
    access_key: Secret | str | None = None
    """The AWS access key id. Set it together with `secret_key`. By default, credentials come from
    AWS's standard environment variables, config files and roles.
    """
    secret_key: Secret | None = None
    """The AWS secret access key. Every command reads it again, and it is never stored
    unencrypted.
    """
    profile: str | None = None
    """The name of a profile in the AWS config files, to use instead of keys."""

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if (self.access_key is None) != (self.secret_key is None):
            raise Invalid(
                "`access_key` and `secret_key` must be set together", "Set both, or neither."
            )
        if self.profile and self.access_key:
            raise Invalid(
                "both `access_key` and `profile` are set",
                "Remove either the keys or `profile`.",
                ("profile",),
            )
        return self
