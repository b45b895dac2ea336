import hmac
from base64 import b64encode

import pulumi

from stackwire import Context, Logs, Secret, Terminal
from stackwire.k8s import Deployment, ExposableWorkload, StatefulSet, WorkloadUnit
from stackwire_units.k8s.manifests import workload as manifests
from stackwire_units.k8s.manifests.container import secret_key
from stackwire_units.k8s.manifests.manifest import manifest
from stackwire_units.k8s.objects import Objects
from stackwire_units.k8s.waits.rollout import rolled_out


def program(ctx: Context[WorkloadUnit]) -> WorkloadUnit.Outputs:
    args, cluster = ctx.args, ctx.inputs.cluster
    namespace, name = args.namespace or cluster.namespace, args.name or ctx.id
    objects = Objects(ctx, cluster)
    before, annotations = [], {}
    if secrets := {secret_key(key): value.reveal() for key, value in args.env.items() if isinstance(value, Secret)}:
        data = {key: pulumi.Output.secret(b64encode(value.encode()).decode()) for key, value in secrets.items()}
        before.append(objects.apply(manifest("v1", "Secret", namespace, f"{name}-env", data=data)))
        salt = ctx.generated("checksum-salt").reveal().encode()
        annotations["stackwire/checksum"] = hmac.new(salt, repr(secrets).encode(), "sha256").hexdigest()[:16]
    if args.kind == "StatefulSet":
        before.append(objects.apply(manifests.headless_service(namespace, name)))
    applied = objects.apply(manifests.workload(args, namespace, name, annotations), *before)
    if args.wait and cluster.quirks.runs_pods:
        applied.live(lambda watch: rolled_out(watch, args.patience))
    ctx.status("image", args.image)
    ctx.status("replicas", args.replicas)
    kubectl = ["kubectl", f"--namespace={namespace}"]
    target = [f"{args.kind.lower()}/{name}", f"--container={name}", "--"]
    env = {"KUBECONFIG": cluster.kubeconfig}
    shell = (
        [args.terminal_shell]
        if args.terminal_shell
        else ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"]
    )
    ctx.terminal(
        name,
        Terminal(
            env=env,
            tools=["kubectl"],
            prefix=[*kubectl, "exec", "-i", *target],
            tty_prefix=[*kubectl, "exec", "-it", *target],
            shell=shell,
        ),
    )
    ctx.logs(
        Logs(
            env=env,
            tools=["kubectl"],
            command=[
                *kubectl,
                "logs",
                f"--selector=stackwire/workload={name}",
                "--all-containers",
                "--prefix",
                "--tail=200",
            ],
            follow=["--follow", "--max-log-requests=50"],
        )
    )
    entity: ExposableWorkload = Deployment(
        cluster=cluster, namespace=namespace, name=name, selector=manifests.selector(name), ports=args.ports
    )
    if args.kind == "StatefulSet":
        entity = StatefulSet(**dict(entity), headless_service=f"{name}-pods")
    return WorkloadUnit.Outputs(workload=entity)
