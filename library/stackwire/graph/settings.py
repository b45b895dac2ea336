"""The keys of a graph file that belong to no unit, and the rules for their values."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from stackwire.contract.errors import Invalid
from stackwire.contract.model import Duration, Model

GRAPH_KEYS = ("format", "name", "backend", "modules", "instances", "environments")
INSTANCE_KEYS = ("unit", "id", "args", "inputs", "protect", "timeout")
ENVIRONMENT_KEYS = ("backend", "instances")
OVERRIDE_KEYS = ("args", "protect", "timeout")


def check_name(name: str, limit: int = 63) -> str:
    """Return a name, or raise if it is not valid.

    Names become those of stacks, files and objects, so they keep to what all of these allow.
    """
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
        tidy = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:limit] or "my-name"
        cause = (
            f"{name!r} is not a valid name: use at most {limit} lower-case letters, "
            "digits and inner '-'"
        )
        raise Invalid(cause, f"Try '{tidy}'.")
    if len(name) > limit:
        raise Invalid(
            f"the name {name!r} has {len(name)} characters; the limit is {limit}", "Shorten it."
        )
    return name


def _check_backend(url: str) -> str:
    if re.search(r"^[^/]*//[^/@]*:[^/@]*@|[?&]password=", url):
        remedy = "Leave it out, and set it in the environment (PGPASSWORD for PostgreSQL)."
        raise Invalid("the URL holds a password, and secrets are never in this file", remedy)
    if not re.match(r"[a-z0-9]+://", url):
        raise Invalid(
            f"{url!r} is not a backend URL",
            "Write file://FOLDER, s3://BUCKET, postgres://… or the like.",
        )
    return url


_Name = Annotated[str, AfterValidator(check_name)]


class GraphSettings(Model):
    name: _Name
    backend: Annotated[str, AfterValidator(_check_backend)] | None = None


class InstanceSettings(Model):
    id: _Name | None = None
    protect: bool = False
    timeout: Annotated[Duration, Field(gt=0)] = 15 * 60
