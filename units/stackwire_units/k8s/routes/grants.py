from stackwire_units.kit import Manifest, manifest

GROUP = "gateway.networking.k8s.io"


def reference_grant(
    namespace: str, name: str, reader: tuple[str, str], target: tuple[str, str]
) -> Manifest:
    """Return a grant that lets a kind in another namespace refer to one object in this."""
    spec = {
        "from": [{"group": GROUP, "kind": reader[0], "namespace": reader[1]}],
        "to": [{"group": "", "kind": target[0], "name": target[1]}],
    }
    return manifest(f"{GROUP}/v1beta1", "ReferenceGrant", namespace, name, spec=spec)
