"""An entity, a unit and a composite. Once this package is installed, graphs can use them."""

import stackwire
from stackwire import Composite, Context, Parts, Unit
from stackwire.k8s import Cluster, ConfigMap, Service, WorkloadUnit
from stackwire_units import kit


class Banner(ConfigMap, type="acme.banner"):
    """A config map with a web page. Any workload can mount a banner, as it can any config map."""

    title: str


class BannerUnit(Unit, type="acme.banner", category="Acme"):
    """Creates a config map with a web page that shows a title."""

    class Args(stackwire.Args):
        title: str
        """The text of the page."""

    class Inputs(stackwire.Inputs):
        cluster: Cluster

    class Outputs(stackwire.Outputs):
        banner: Banner


def program(ctx: Context[BannerUnit]) -> BannerUnit.Outputs:
    # The SDK is slow to import, and `check` and the designer load this module too.
    from pulumi_kubernetes.core import v1

    cluster = ctx.inputs.cluster
    title = ctx.args.title
    place = kit.Placement(cluster, cluster.namespace)
    data = {"index.html": title}
    v1.ConfigMap("page", metadata={"name": ctx.id}, data=data)
    banner = Banner(
        **place.located(ctx.id), keys=list(data), checksum=kit.checksum(data), title=title
    )
    return BannerUnit.Outputs(banner=banner)


class NoticeBoardUnit(Composite, type="acme.notice-board", category="Acme"):
    """A banner, and a server for it."""

    class Args(BannerUnit.Args):
        pass

    class Inputs(BannerUnit.Inputs):
        pass

    class Outputs(stackwire.Outputs):
        service: Service | None

    @classmethod
    def compose(cls, parts: Parts, args: Args, inputs: Inputs) -> Outputs:
        banner = parts.add("banner", BannerUnit, args, inputs).banner
        settings = {
            "image": "busybox:stable",
            "command": ["httpd", "-f", "-p", "8080", "-h", "/www"],
            "mounts": {"/www": "page"},
            "ports": {"http": 8080},
            "termination_grace": 1,
            "service": {},
        }
        wires = WorkloadUnit.Inputs(cluster=inputs.cluster, config={"page": banner})
        server = parts.add(
            "server", WorkloadUnit, WorkloadUnit.Args.model_validate(settings), wires
        )
        return cls.Outputs(service=server.service)
