from stackwire import Secret
from stackwire.k8s import Resources, Volume
from stackwire.kit import Count, Image
from stackwire.stores.backups import BackupArgs, BackupInputs, BackupUnit
from stackwire.stores.servers import sized


class VolumeBackupUnit(
    BackupUnit,
    type="k8s.volume-backup",
    category="Configuration and storage",
    program="stackwire_units.stores.volume_backup:program",
):
    """Backs a volume up to a bucket on a schedule, with restic: incrementally, and encrypted."""

    class Args(BackupArgs):
        stop_writers: bool = False
        """Stop the Deployments and StatefulSets that mount the volume while a backup is taken."""
        password: Secret | None = None
        """Opens the backups, in addition to the key that is derived from the secrets file."""
        user: Count = 0
        """The user id of the backup's pod. Only root reads every file and restores its owner."""
        image: Image = "restic/restic:0.18.1"
        """With restic and a shell."""
        kubectl_image: Image = "alpine/kubectl:1.34.1"
        """With kubectl and a shell, to start the backup's pod on the node that has the volume."""
        resources: Resources = sized("128Mi", "1Gi")
        """Requests and limits."""

    class Inputs(BackupInputs):
        volume: Volume
