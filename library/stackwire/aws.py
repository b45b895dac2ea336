"""What the units that work with AWS have in common."""

from typing import Self

from pydantic import model_validator

import stackwire
from stackwire import Invalid, Secret


class AwsCredentialArgs(stackwire.Args):
    access_key: Secret | str | None = None
    """With `secret_key`. Without them, AWS's usual variables, files and roles are used."""
    secret_key: Secret | None = None
    """It is read afresh by every command, and never stored in the clear."""
    profile: str | None = None
    """One of AWS's own settings, in place of keys."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.access_key is None) != (self.secret_key is None):
            raise Invalid("`access_key` and `secret_key` go together", "Give both, or neither.")
        if self.profile and self.access_key:
            raise Invalid("there are keys, and also a profile", "Keep one.", ("profile",))
        return self
