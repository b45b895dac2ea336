"""What a pod mounts, and the wires to the config maps and secrets that it reads."""

from dataclasses import dataclass, field

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, marks_of, present, renamed

_KINDS = {"configMap": "ConfigMap", "secret": "Secret"}


@dataclass
class PodWires:
    draft: Draft
    workload: Key
    volume_names: set[str]
    config: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, str] = field(default_factory=dict)
    own_volumes: dict[str, Args] = field(default_factory=dict)

    def add_volume(self, volume: Manifest, is_mounted: bool) -> None:
        name = volume["name"]
        [(kind, source)] = ((key, value) for key, value in volume.items() if key != "name")
        claim = self.workload.beside("PersistentVolumeClaim", source.get("claimName"))
        if is_mounted and source.keys() == {"claimName"} and self.draft.is_typed(claim):
            self.volumes[name] = self.draft.names[claim]
        elif is_mounted and kind in _KINDS and source.keys() in ({"name"}, {"secretName"}):
            self.config[name] = self._instance(_KINDS[kind], next(iter(source.values())))
        else:
            self.own_volumes[name] = self._own(kind, source)

    def label(self, kind: str, name: str) -> str:
        """Return the name under which a config map or a secret is wired."""
        instance = self._instance(kind, name)
        label = next((label for label, each in self.config.items() if each == instance), None)
        label = label or (f"{instance}-source" if instance in self.volume_names else instance)
        self.config[label] = instance
        return label

    def _instance(self, kind: str, name: str) -> str:
        return self.draft.config_source(self.workload.beside(kind, name))

    def _own(self, kind: str, source: Manifest) -> Args:
        mode = {"mode": f"{source['defaultMode']:04o}"} if "defaultMode" in source else {}
        if kind == "emptyDir" and source.get("medium") in (None, "Memory"):
            return present({"memory": "medium" in source or None, "size": source.get("sizeLimit")})
        if kind == "hostPath":
            return renamed(source, host_path="path", host_path_type="type")
        if kind == "ephemeral":
            return {"ephemeral": storage(source["volumeClaimTemplate"])}
        parts = source.get("sources", [{kind: source}])
        if source.get("defaultMode", 0) <= 0o777 and parts and all(map(_is_plain, parts)):
            files = [self._files(*next(iter(part.items()))) for part in parts]
            return ({"projected": files} if kind == "projected" else files[0]) | mode
        return {"other": {kind: source}}

    def _files(self, kind: str, source: Manifest) -> Args:
        items = source.get("items", ())
        if kind == "serviceAccountToken":
            return renamed(source, token="path", audience="audience", lifetime="expirationSeconds")
        if kind == "downwardAPI":
            return {"fields": {each["path"]: each["fieldRef"]["fieldPath"] for each in items}}
        label = self.label(_KINDS[kind], source.get("name") or source["secretName"])
        chosen = {each["path"]: each["key"] for each in items}
        return present({"config": label, "items": chosen, "optional": source.get("optional")})


def storage(claim: Manifest) -> Args:
    spec = claim["spec"]
    modes = None if spec.get("accessModes") == ["ReadWriteOnce"] else spec.get("accessModes")
    size = spec.get("resources", {}).get("requests", {}).get("storage")
    further = renamed(
        spec,
        storage_class="storageClassName",
        volume_name="volumeName",
        volume_selector="selector",
        data_source="dataSource",
    )
    return present({"size": size, "access_modes": modes}) | further | marks_of(claim)


def _is_plain(part: Manifest) -> bool:
    """Whether the args of a volume can say all of these files."""
    [(kind, source)] = part.items()
    items = source.get("items", ())
    if kind == "downwardAPI":
        return bool(items) and all(each.keys() == {"path", "fieldRef"} for each in items)
    has_plain_items = all(each.keys() == {"path", "key"} for each in items)
    return kind == "serviceAccountToken" or (kind in _KINDS and has_plain_items)
