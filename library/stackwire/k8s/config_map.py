from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stackwire
from stackwire import OWN_INSTANCE, Invalid, Late, Remark
from stackwire.k8s.args.config_files import files_by_key
from stackwire.k8s.args.places import Foresee, foreseen_place
from stackwire.k8s.entities.storage import ConfigMap
from stackwire.kit import DataKey, InlineSecretArgs, PlacedArgs, PlacedInputs, PlacedUnit


class ConfigMapUnit(
    PlacedUnit,
    type="k8s.config-map",
    category="Configuration and storage",
    program="stackwire_units.k8s.config_map:program",
    shows=["data", "files"],
):
    """Settings and files for containers. It is edited in place, and the workloads wired to it
    roll.
    """

    class Args(InlineSecretArgs, PlacedArgs):
        data: dict[DataKey, Late[str]] = {}
        """Texts, by key."""
        files: dict[DataKey, Path] = {}
        """The content of files, by key. They may be binary. A folder gives each of its files
        under the file's own name, except hidden files.
        """

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        config: ConfigMap

    @classmethod
    def check(cls, instance_id: str, args: Args, inputs: Inputs) -> Iterator[Invalid]:
        yield from super().check(instance_id, args, inputs)
        for key in args.data.keys() & args.files.keys():
            yield Invalid("this key is in `data` too", "Remove one of the two.", ("files", key))

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return foreseen_place(args, inputs) | {
            "keys": [*args.data, *args.files],
            "files": args.files,
        }

    @classmethod
    def review(cls, args: Args, inputs: Inputs, foresee: Foresee) -> Iterator[Remark]:
        try:
            files_by_key(args.files, (foresee(OWN_INSTANCE) or {})["folder"], args.data)
        except Invalid as fault:
            yield Remark(fault)
