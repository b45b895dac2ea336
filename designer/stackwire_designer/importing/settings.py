"""Namespaces, config maps, secrets, claims and accounts."""

from base64 import b64decode

from stackwire import Invalid, Secret
from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, present, renamed
from stackwire_designer.importing.workloads import storage


def add_namespace(draft: Draft, key: Key, _: Manifest) -> None:
    draft.add(key, "k8s.namespace", "namespace", {})


def add_config_map(draft: Draft, key: Key, config: Manifest) -> None:
    draft.add(key, "k8s.config-map", "config", {"data": config.get("data")})


def add_claim(draft: Draft, key: Key, claim: Manifest) -> None:
    draft.add(key, "k8s.volume", "volume", storage(claim["spec"]))


def add_secret(draft: Draft, key: Key, secret: Manifest) -> None:
    name = draft.add(key, "k8s.secret", "secret", {"type": secret.get("type")})
    values: dict[str, tuple[str, str]] = {}
    for entry, encoded in secret.get("data", {}).items():
        try:
            values[entry] = "data", b64decode("".join(str(encoded).split()), validate=True).decode()
        except UnicodeDecodeError:
            values[entry] = "base64", encoded
        except ValueError:
            raise Invalid(
                f"{key}: data.{entry} is not base64", "Encode it, or move it to stringData."
            ) from None
    values |= {entry: ("data", str(text)) for entry, text in secret.get("stringData", {}).items()}
    for entry, (part, text) in values.items():
        stored = f"{name}.{entry}"[:128]
        draft.secrets[stored] = Secret(text)
        draft.instances[name]["args"].setdefault(part, {})[entry] = {"secret": stored}


def add_account(draft: Draft, key: Key, _: Manifest) -> None:
    name = draft.add(key, "k8s.service-account", "account", {})
    pair = [key.beside(kind, key.name) for kind in ("Role", "RoleBinding")]
    if all(each in draft.objects and each not in draft.untyped for each in pair):
        role, _binding = (draft.claim_part(each, name) or {} for each in pair)
        draft.instances[name]["args"]["rules"] = list(map(_rule, role.get("rules", ())))


def _rule(rule: Manifest) -> Args:
    groups = None if rule.get("apiGroups") == [""] else rule.get("apiGroups")
    return present({"groups": groups}) | renamed(
        rule, resources="resources", names="resourceNames", verbs="verbs"
    )
