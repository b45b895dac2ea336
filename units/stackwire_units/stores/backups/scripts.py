"""The shell scripts that store a backup. docs/reference/formats.md describes what they write."""

from stackwire_units.kit.shells import CHECKED_FUNCTION

RCLONE_FOLDER = "/stackwire"
COPY_RCLONE = f"""cp "$(command -v rclone)" {RCLONE_FOLDER}
cat /etc/ssl/certs/ca-certificates.crt > {RCLONE_FOLDER}/ca.crt 2> /dev/null || true
"""
"""Gives rclone, and the certificates that it trusts, to a container of any image."""
WITH_RCLONE = f'export PATH="$PATH:{RCLONE_FOLDER}" SSL_CERT_FILE={RCLONE_FOLDER}/ca.crt\n'

# The record is written last, so a backup that is cut off is never listed. A name sorts by its time.
# The data may have been made anew since the CronJob was deployed, and then its mark says so.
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
# Only names with this incarnation are touched. Older folders without a record are leftovers.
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
"""Notes when the data was first restored. Earlier backups of this incarnation may be empty."""


def literal(text: str) -> str:
    """Return a container's command or variable that Kubernetes expands to this very text."""
    return text.replace("$", "$$")


def standalone(script: str) -> str:
    """Return a script for a container's variable, with `checked` defined as in a `Shell`."""
    return literal(CHECKED_FUNCTION + script)
