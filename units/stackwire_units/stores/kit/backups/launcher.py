"""The CronJob that starts a volume's backup on the node that has the volume.

A ReadWriteOnce volume in use can be mounted only on its node, which no pod template can know. So
the launcher makes a Job from the template of a second, suspended CronJob.
"""

from stackwire.k8s import ExposableWorkload, Rule, ServiceAccount, Volume, WorkloadUnit
from stackwire.stores import VolumeBackupUnit
from stackwire.stores.servers import sized
from stackwire_units.k8s.manifests.access import account_subject
from stackwire_units.k8s.service_account import grant
from stackwire_units.k8s.workload import deploy_workload, new_workload
from stackwire_units.kit import Applied, Objects, Placement, manifest
from stackwire_units.kit.k8s.pausing import RESUME_ANNOTATION
from stackwire_units.kit.k8s.volume_moves import INCARNATION_ANNOTATION
from stackwire_units.stores.kit.backups.scripts import literal
from stackwire_units.stores.kit.pods import restricted

_NOBODY = 65534
_SCRIPT = r"""# Prints $3 for each object of the kinds $1 whose pod, at the path $2, has the volume.
mounting() {
  kubectl get "$1" $4 --output=go-template="{{range \$it := .items}}{{range $2.volumes}}
    {{- with .persistentVolumeClaim}}{{if eq .claimName \"$VOLUME\"}}{{with \$it}}$3
{{end}}{{end}}{{end}}{{end}}{{end}}"
}
nodes() { mounting pods .spec '{{.spec.nodeName}}' --field-selector=status.phase=Running; }
writers() {
  [ -z "$STOP_WRITERS" ] ||
    mounting deployments,statefulsets .spec.template.spec '{{.kind}}/{{.metadata.name}}'
}
annotation() { kubectl get "$1" --output=jsonpath="{.metadata.annotations.$2}"; }
# Sets the annotation that undoes a pause to $2, and patches the spec with $3.
patch() {
  kubectl patch "$1" --type=merge --field-manager=stackwire-pause \
    --patch="{\"metadata\": {\"annotations\": {\"$RESUME\": $2}}, \"spec\": $3}" > /dev/null
}
pause() {
  replicas=$(kubectl get "$1" --output=jsonpath='{.spec.replicas}')
  [ -n "$(annotation "$1" "$RESUME")" ] ||
    patch "$1" '"{\"replicas\": '"$replicas"'}"' '{"replicas": 0}'
}
finish() {
  kubectl delete job "$HOSTNAME" --ignore-not-found > /dev/null || true
  for writer in $(writers); do
    undo=$(annotation "$writer" "$RESUME")
    [ -z "$undo" ] || patch "$writer" null "$undo"
  done
}
give_up_after() {
  [ $(($(date +%s) - began)) -lt "$1" ] || { echo "$2" >&2; exit 1; }
  sleep 0.5
}
log() { kubectl logs "job/$HOSTNAME" --container=backup "$@"; }

# A new pod's network policies take a moment to come into force.
began=$(date +%s)
until uid=$(kubectl get pvc "$VOLUME" --output=jsonpath='{.metadata.uid}'); do
  give_up_after 20 "the volume $VOLUME cannot be read"
done
first_uid=$(annotation "pvc/$VOLUME" "$FIRST_UID")
trap finish EXIT
trap 'exit 1' TERM
for writer in $(writers); do pause "$writer"; done
while [ -n "$STOP_WRITERS" ] && [ -n "$(nodes)" ]; do
  give_up_after 300 "a pod still uses the volume, and is no Deployment's or StatefulSet's"
done

node=$(nodes | head -n 1)
kubectl create job "$HOSTNAME" --from="cronjob/$TEMPLATE" --dry-run=client --output=json |
  kubectl set env --local --filename=- --output=json "REASON=$REASON" \
    "INCARNATION=$(printf %.8s "${first_uid:-$uid}")" |
  kubectl patch --local --filename=- --output=json --type=merge \
    --patch="{\"spec\": {\"template\": {\"spec\": {\"nodeName\": \"$node\"}}}}" |
  kubectl create --filename=- --validate=false > /dev/null
began=$(date +%s)
while :; do
  case $(kubectl get pods --selector="job-name=$HOSTNAME" --output=jsonpath='{..status.phase}') in
    Succeeded) log; exit ;;
    Failed) log; exit 1 ;;
    Running) log --follow > /dev/null & wait $! || true ;;
    *) give_up_after 300 "the backup's pod does not start: $(kubectl get events --no-headers \
      --field-selector=type=Warning | grep -F "$(printf %.50s "$HOSTNAME")" | tail -n 1)" ;;
  esac
done
"""


def deploy_launcher(
    objects: Objects, volume: Volume, template: ExposableWorkload, after: Applied
) -> tuple[ExposableWorkload, Applied]:
    """Make the launcher's CronJob, and an account that may do just what its script does."""
    args: VolumeBackupUnit.Args = objects.ctx.args
    place = Placement.of(volume)
    name = args.name or objects.ctx.id
    rules = [
        Rule(verbs=["get"], resources=["persistentvolumeclaims"], names=[volume.name]),
        Rule(verbs=["get", "list", "watch"], resources=["pods", "pods/log", "events"]),
        Rule(verbs=["get"], groups=["batch"], resources=["cronjobs"], names=[template.name]),
        Rule(verbs=["get", "create", "delete"], groups=["batch"], resources=["jobs"]),
    ]
    if args.stop_writers:
        workloads = ["deployments", "statefulsets"]
        rules.append(Rule(verbs=["get", "list", "patch"], groups=["apps"], resources=workloads))
    account = objects.apply(manifest("v1", "ServiceAccount", place.namespace, name))
    granted = grant(objects, account_subject(place.namespace, name), place.namespace, name, rules)

    job = {"schedule": args.schedule, "time_zone": args.time_zone, "concurrency": "Forbid"}
    pod_args = WorkloadUnit.Args.model_validate(
        {
            "kind": "CronJob",
            "name": name,
            "job": job | {"retries": 2},
            "container_name": "launcher",
            "image": args.kubectl_image,
            "command": ["sh", "-ec", literal(_SCRIPT)],
            "env": {
                "REASON": "regular",
                "VOLUME": volume.name,
                "TEMPLATE": template.name,
                "STOP_WRITERS": "yes" if args.stop_writers else "",
                "RESUME": RESUME_ANNOTATION,
                "FIRST_UID": INCARNATION_ANNOTATION,
                "HOME": "/tmp",
            },
            "logs_as_last_words": True,
            "mounts": {"/tmp": "tmp"},
            "volumes": {"tmp": {}},
            "resources": sized("32Mi", "256Mi"),
            **restricted(place.cluster, _NOBODY),
        }
    )
    pods = new_workload(place, name, pod_args)
    inputs = WorkloadUnit.Inputs(account=ServiceAccount(**place.located(name), uses_api=True))
    return pods, deploy_workload(objects, pods, pod_args, inputs, after, account, granted)
