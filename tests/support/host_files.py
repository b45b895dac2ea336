"""Images of a control plane, for hosted clusters."""

from stackwire_engine.tools.catalogue import BUSYBOX, RECENT_ETCD, kubernetes_tool
from stackwire_sandbox.images import busybox_layer, write_image

VERSION = "1.34.3"
EARLIER_VERSION = "1.34.0"
CONTROL_PLANE = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")


def write_control_plane(archive, version, repository):
    names = [f"{repository}/{name}:v{version}" for name in CONTROL_PLANE]
    return _written(archive, names, [kubernetes_tool(name, version) for name in CONTROL_PLANE])


def write_etcd(archive, repository):
    return _written(archive, [f"{repository}/etcd:3.6.5-0"], [RECENT_ETCD])


def _written(archive, names, tools):
    programs = [tool.ensure(print).path for tool in tools]
    write_image(archive, names, busybox_layer(BUSYBOX.ensure(print).path, programs), ["sh"])
    return archive
