"""The checksums of a graph's providers, which are kept beside it and committed."""

import json
from dataclasses import dataclass
from pathlib import Path

from stackwire import Invalid, Provider, StackwireError
from stackwire.document.files import read_text, write_atomically

_FORMAT = 1
_NAME = "providers.lock.json"

Sums = dict[str, str]


@dataclass(frozen=True)
class Pins:
    """A sum is pinned when it is first seen. From then on, no other is accepted."""

    folder: Path

    def hold(self, provider: Provider, sums: Sums, program: Path) -> None:
        """Raise if a program's sums are not the pinned ones, and pin those that are new."""
        pins = self._read() if sums else {}
        pinned = pins.get(str(provider), {})
        if changed := [name for name in sums if pinned.get(name, sums[name]) != sums[name]]:
            cause = f"{provider} does not match the checksum for {changed[0]} in {self._file}"
            remedy = (
                f"It was not run. Remove its folder, which holds {program}, and run again. "
                "If its makers really have released it anew, remove its entry from that file."
            )
            raise StackwireError(cause, remedy)
        if not sums.keys() <= pinned.keys():
            document = {"format": _FORMAT, "providers": pins | {str(provider): pinned | sums}}
            text = json.dumps(document, indent=2, sort_keys=True)
            write_atomically(self._file, f"{text}\n".encode())

    @property
    def _file(self) -> Path:
        return self.folder / _NAME

    def _read(self) -> dict[str, Sums]:
        if not self._file.exists():
            return {}
        try:
            document = json.loads(read_text(self._file).text)
            is_newer = document["format"] > _FORMAT
            pins = (
                {} if is_newer else {key: {**each} for key, each in document["providers"].items()}
            )
        except (ValueError, LookupError, TypeError, AttributeError):
            remedy = "Restore it from version control, or remove it to pin the providers anew."
            raise Invalid(f"{self._file} is damaged", remedy) from None
        if is_newer:
            raise Invalid(f"{self._file} is newer than this Stackwire reads", "Upgrade Stackwire.")
        return pins
