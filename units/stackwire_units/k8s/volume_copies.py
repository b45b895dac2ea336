"""The init containers that fill empty volumes, for mounts with `copy_from`."""

from collections.abc import Mapping

from stackwire.k8s import Container, InitContainer, WorkloadUnit

TOOLS_VOLUME = "stackwire-tools"
_TOOLS = "/.stackwire/bin"
_STATIC_BUSYBOX = "busybox:stable-musl"
"""Provides the shell for the copy, because the container's own image may have none."""

# The arguments come in groups of four. Files are copied to a temporary folder and then moved, so
# that a second pod never overwrites a file. A folder that is left over marks an unfinished copy.
_SCRIPT = f"""set -eu
PATH={_TOOLS}
while [ $# -gt 0 ]; do
  kind=$1 from=$2 to=$3 owner=$4
  shift 4
  mkdir -p "$to"
  rmdir "$to/lost+found" 2>/dev/null || true
  ls -d "$to"/.stackwire-copy-* >/dev/null 2>&1 || [ -z "`ls -A "$to"`" ] || continue
  copy=`mktemp -d "$to/.stackwire-copy-XXXXXX"`/files
  if [ "$kind" = files ]; then
    cp -RL "$from/." "$copy"
    chmod -R a+rwX "$copy"
  elif [ -d "$from" ]; then
    cp -a "$from/." "$copy"
  else
    mkdir -m 777 "$copy"
  fi
  [ -z "$owner" ] || chown -hR "$owner" "$copy"
  chown `stat -c %u:%g "$copy"` "$to"
  chmod `stat -c %a "$copy"` "$to"
  for entry in "$copy"/* "$copy"/.[!.]* "$copy"/..?*; do
    [ ! -e "$entry" -a ! -L "$entry" ] || mv -n "$entry" "$to/"
  done
  rm -rf "$to"/.stackwire-copy-*
done
"""


def copying_containers(args: WorkloadUnit.Args) -> dict[str, InitContainer]:
    """Return the init containers that must run before the workload's own, by name."""
    containers = args, *args.containers.values(), *args.init_containers.values()
    filling = [
        container
        for container in containers
        if any(mount.copy_from for mount in container.mounts.values())
    ]
    if not filling:
        return {}
    tools = {
        "image": _STATIC_BUSYBOX,
        "command": [
            "sh",
            "-c",
            f"cp /bin/busybox {_TOOLS} && {_TOOLS}/busybox --install -s {_TOOLS}",
        ],
        "mounts": {_TOOLS: TOOLS_VOLUME},
    }
    copies = {
        f"stackwire-copy-{number}": _copying_container(container, args.pod_security.user)
        for number, container in enumerate(filling, 1)
    }
    return {"stackwire-tools": _as_root(tools, filling[0]), **copies}


def _copying_container(container: Container, pod_user: int | None) -> InitContainer:
    user = container.security.user or pod_user
    owner = ":".join(str(number) for number in (user, container.security.group) if number)
    mounts = {_TOOLS: TOOLS_VOLUME}
    words = []
    for path, mount in container.mounts.items():
        folders = [f"/.stackwire/volumes/{source}" for source in mount.sources]
        if mount.copy_from == "image":
            words += ["image", path, f"{folders[0]}/{mount.sub_path or '.'}", owner if user else ""]
        elif mount.copy_from:
            # The kubelet keeps the files of a ConfigMap or Secret in `..data`.
            words += ["files", f"{folders[1]}/..data", folders[0], owner if user else ""]
        else:
            continue
        mounts |= zip(folders, mount.sources, strict=True)
    command = [f"{_TOOLS}/sh", "-c", _SCRIPT, "copy", *(word.replace("$", "$$") for word in words)]
    copy = _as_root({"command": command, "mounts": mounts}, container)
    return copy.model_copy(update={"image": container.image, "pull_policy": container.pull_policy})


def _as_root(fields: Mapping[str, object], container: Container) -> InitContainer:
    # A namespace with a quota refuses containers without resources.
    settings = {"security": {"user": 0, "non_root": False}, "resources": container.resources}
    return InitContainer.model_validate({**fields, **settings})
