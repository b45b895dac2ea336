"""The shell scripts that store a backup. docs/reference/formats.md describes what they write.

The scripts are part of deployed CronJobs, so any edit changes users' objects.
"""

from stackwire_units.kit.shells import CHECKED_FUNCTION

RCLONE_FOLDER = "/stackwire"
COPY_RCLONE = f"""cp "$(command -v rclone)" {RCLONE_FOLDER}
cat /etc/ssl/certs/ca-certificates.crt > {RCLONE_FOLDER}/ca.crt 2> /dev/null || true
"""
"""The init container's script, which copies rclone and its CA certificates to a shared volume."""
WITH_RCLONE = f'export PATH="$PATH:{RCLONE_FOLDER}" SSL_CERT_FILE={RCLONE_FOLDER}/ca.crt\n'

# The record is written last, so an interrupted backup is never listed. Names sort by time. The data
# may have been recreated since the CronJob was deployed, so the incarnation in the data's ownership
# marker takes precedence.
_STORE = """version=$(sh -ec "$PRINT_VERSION" | tr -dc 'A-Za-z0-9.-')
marked=$(sh -ec "$PRINT_MARK" | cut -s -d ' ' -f 5 | tr -dc 'a-f0-9')
INCARNATION=${marked:-$INCARNATION}
if [ "$REASON" != before-restore ] && sh -ec "$IS_EMPTY" && [ -n "$(rclone lsf "$FOLDER")" ]; then
  echo "the data is empty, so nothing is stored"
  exit
fi
name=$(date -u +%Y%m%dT%H%M%SZ)-$INCARNATION
[ "$REASON" != before-restore ] || name=$name.before-restore
export NAME="$name" BACKUP="$FOLDER/$name"
fail() {
  rclone delete "$BACKUP" 2> /dev/null || true
  echo "$1" >&2
  exit 1
}
cannot_write="the bucket does not take the backup: it may be full, down, or closed to this key"
echo | rclone rcat --low-level-retries=3 "$BACKUP/dump" || fail "$cannot_write"
rm -f /tmp/copy /tmp/dumped /tmp/size
mkfifo /tmp/copy
rclone hashsum sha256 < /tmp/copy > /tmp/checksum &
{ sh -ec "$DUMP" && touch /tmp/dumped; } | tee /tmp/copy | rclone rcat "$BACKUP/dump" ||
  fail "$cannot_write"
wait $!
[ -f /tmp/dumped ] || fail "the dump failed, and no backup was stored"
[ -s /tmp/size ] || rclone size --json "$BACKUP" | sed 's/.*"bytes":\\([0-9]*\\).*/\\1/' > /tmp/size
printf '{%s, "server_version": "%s", "size": %d, "checksum": "%.64s"}\\n' \\
  "$RECORD" "$version" "$(cat /tmp/size)" "$(cat /tmp/checksum)" > /tmp/record
rclone copyto /tmp/record "$BACKUP.json" || fail "$cannot_write"
echo "stored $name"
"""
# Only the current incarnation's backups are pruned, including old folders that lack a record.
_PRUNE = """[ "$REASON" = regular ] || exit 0
rclone lsf "$FOLDER" > /tmp/stored
oldest_kept=$(grep -x "[0-9TZ]*-$INCARNATION.json" /tmp/stored | sort -r | sed -n "${RETENTION}p")
[ -n "$oldest_kept" ] || exit 0
for old in $(grep -x "[0-9TZ]*-$INCARNATION/" /tmp/stored | sort); do
  export NAME="${old%/}"
  [ "$NAME.json" != "$oldest_kept" ] || break
  ! grep -qx "$NAME.json" /tmp/stored || rclone deletefile "$FOLDER/$NAME.json"
  sh -ec "$FORGET" && rclone delete "$FOLDER/$NAME" || echo "$NAME is left for the next run" >&2
done
"""
TAKE_BACKUP = WITH_RCLONE + _STORE + _PRUNE
RECORD_RESTORE = """date -u +%Y%m%dT%H%M%SZ > /tmp/now
rclone copyto --ignore-existing /tmp/now "$FOLDER/$INCARNATION.restored" || true
"""
"""A script that records when the data was first restored. Backups from before that time, of the
same incarnation, may be empty.
"""
LAUNCH = r"""# Prints $3 for each object of the kinds $1 whose pod, at the path $2, has the volume.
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
"""The launcher's script, which runs a volume's backup Job on the node that has the volume."""


def literal(text: str) -> str:
    """Escape `$` so that Kubernetes does not expand variables in a container's command or env."""
    return text.replace("$", "$$")


def standalone(script: str) -> str:
    """Prepare a script for a container's env: define the shell function `checked`, and escape
    `$`.
    """
    return literal(CHECKED_FUNCTION + script)
