"""Recognises the descriptions that release 0.1.0 gave to Helm releases of local charts."""

from collections.abc import Callable


def description_to_apply(description: str, is_installed_with: Callable[[str], bool]) -> str:
    """Return the description for a Helm release, in 0.1.0's form if the release still has that.

    `description` ends with a digest of the chart's file paths, which release 0.1.0 did not write.
    Adding the digest would upgrade a Helm release whose chart has not changed.
    """
    without_paths = description.rpartition(" ")[0]
    return without_paths if is_installed_with(without_paths) else description
