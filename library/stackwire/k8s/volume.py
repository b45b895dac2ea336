from typing import Any

import stackwire
from stackwire.k8s.args.places import foreseen_place
from stackwire.k8s.args.volumes import Storage
from stackwire.k8s.entities.storage import Volume
from stackwire.kit import PlacedArgs, PlacedInputs, PlacedUnit


class VolumeUnit(
    PlacedUnit,
    type="k8s.volume",
    category="Configuration and storage",
    program="stackwire_units.k8s.volume:program",
    shows=["size"],
):
    """A persistent volume claim. Nothing waits for it to bind: many bind only once a pod mounts
    them.
    """

    class Args(Storage, PlacedArgs):
        keep: bool = False
        """Leave the volume in place when it is destroyed. The graph's next run takes it back."""

    class Inputs(PlacedInputs):
        pass

    class Outputs(stackwire.Outputs):
        volume: Volume

    @classmethod
    def foresee(cls, output: str, args: Args, inputs: Inputs) -> dict[str, Any]:
        return foreseen_place(args, inputs) | {"access_modes": args.access_modes}
