"""Converts namespaces, config maps, secrets, volume claims and RBAC objects to instances."""

import re
from base64 import b64decode
from itertools import takewhile

from stackwire import Invalid, Secret
from stackwire_importers.draft import (
    Args,
    Draft,
    Manifest,
    ObjectKey,
    UnsupportedObject,
    labels_and_annotations,
    non_empty,
    pick,
)
from stackwire_importers.manifests.workloads import storage_args

_MAX_INLINE_LINES = 8
_MAX_INLINE_CHARACTERS = 600

BINDINGS = ("RoleBinding", "ClusterRoleBinding")


def add_namespace(draft: Draft, key: ObjectKey, _: Manifest) -> None:
    draft.add(key, "k8s.namespace", "namespace", {})


def add_config_map(draft: Draft, key: ObjectKey, config: Manifest) -> None:
    texts = config.get("data", {})
    contents = {entry: text.encode() for entry, text in texts.items() if _is_long(text)}
    contents |= {
        entry: b64decode(encoded) for entry, encoded in config.get("binaryData", {}).items()
    }
    if not all(re.fullmatch(r"(?!\.\.|\.$)[-.\w]{1,253}", entry, re.ASCII) for entry in contents):
        raise UnsupportedObject  # These keys become file names, so they must be safe ones.
    folder = f"config/{draft.fresh_name(key.name, 'config')}"
    draft.files |= {f"{folder}/{entry}": content for entry, content in contents.items()}
    args = {
        "data": {entry: text for entry, text in texts.items() if entry not in contents},
        "files": {entry: f"{folder}/{entry}" for entry in contents},
    }
    draft.add(key, "k8s.config-map", "config", args)


def add_secret(draft: Draft, key: ObjectKey, secret: Manifest) -> None:
    name = draft.add(key, "k8s.secret", "secret", {"type": secret.get("type")})
    values: dict[str, tuple[str, str]] = {}
    for entry, encoded in secret.get("data", {}).items():
        try:
            values[entry] = "data", b64decode("".join(str(encoded).split()), validate=True).decode()
        except UnicodeDecodeError:
            values[entry] = "base64", encoded
        except ValueError:
            cause = f"{key}: data.{entry} is not base64"
            raise Invalid(
                cause, "Encode the value with base64, or move it to stringData."
            ) from None
    values |= {entry: ("data", str(text)) for entry, text in secret.get("stringData", {}).items()}
    for entry, (part, text) in values.items():
        stored = f"{name}.{entry}"[:128]
        draft.secrets[stored] = Secret(text)
        draft.instances[name]["args"].setdefault(part, {})[entry] = {"secret": stored}


def add_volume_claim(draft: Draft, key: ObjectKey, claim: Manifest) -> None:
    draft.add(key, "k8s.volume", "volume", storage_args(claim))


def add_account(draft: Draft, key: ObjectKey, account: Manifest) -> None:
    args = pick(account, mount_token="automountServiceAccountToken")
    args["pull_secrets"] = [secret["name"] for secret in account.get("imagePullSecrets", ())]
    name = draft.add(key, "k8s.service-account", "account", args)
    role, binding = (key.sibling(kind, key.name) for kind in ("Role", "RoleBinding"))
    if _matches_inline_rules(draft, key, role, binding):
        draft.args_of(key)["rules"] = list(map(_rule, draft.objects[role]["rules"]))
        draft.parts |= {role: name, binding: name}
    elif any(key in accounts_in(draft, other) for other, _ in draft.of_kinds(*BINDINGS)):
        draft.args_of(key)["uses_api"] = True


def add_role(draft: Draft, key: ObjectKey, role: Manifest) -> None:
    selectors = role.get("aggregationRule", {}).get("clusterRoleSelectors", ())
    args = {
        "rules": list(map(_rule, role.get("rules", ()))),
        "aggregates": [selector["matchLabels"] for selector in selectors],
    }
    draft.add(key, "k8s.role" if key.kind == "Role" else "k8s.cluster-role", "role", args)


def add_binding(draft: Draft, key: ObjectKey, binding: Manifest) -> None:
    role = role_in(key, binding)
    accounts = accounts_in(draft, key)
    subjects = binding.get("subjects", ())
    # The unit lists wired accounts before named ones. To keep the order of the subjects, all
    # accounts after the first one that cannot be wired are given by name.
    wired = list(takewhile(draft.is_typed, accounts))
    args: Args = {
        "accounts": [
            f"{account.namespace}/{account.name}".lstrip("/") for account in accounts[len(wired) :]
        ],
        "users": [subject["name"] for subject in subjects if subject["kind"] == "User"],
        "groups": [subject["name"] for subject in subjects if subject["kind"] == "Group"],
    }
    inputs = draft.placement(key.namespace) | non_empty(
        {"accounts": [draft.names[account] for account in wired]}
    )
    if draft.is_typed(role):
        inputs["role"] = draft.names[role]
    else:
        args["role" if role.kind == "Role" else "cluster_role"] = role.name
    unit = "k8s.role-binding" if key.kind == "RoleBinding" else "k8s.cluster-role-binding"
    draft.add(key, unit, "binding", args, inputs)


def role_in(key: ObjectKey, binding: Manifest) -> ObjectKey:
    reference = binding.get("roleRef", {})
    return key.sibling(reference.get("kind", ""), reference.get("name"))


def accounts_in(draft: Draft, binding: ObjectKey) -> list[ObjectKey]:
    """Return the service accounts that a binding grants its role to."""
    found = []
    for subject in draft.objects[binding].get("subjects", ()):
        if subject.get("kind") == "ServiceAccount":
            key = ObjectKey(
                "ServiceAccount", subject.get("namespace", binding.namespace), subject.get("name")
            )
            # A chart's binding says `default` for an account whose manifest has no namespace.
            unplaced = key._replace(namespace="")
            is_unplaced = key.namespace == "default" and unplaced in draft.objects
            found.append(unplaced if is_unplaced and key not in draft.objects else key)
    return found


def _is_long(text: object) -> bool:
    if not isinstance(text, str):
        return False
    return text.count("\n") > _MAX_INLINE_LINES or len(text) > _MAX_INLINE_CHARACTERS


def _matches_inline_rules(
    draft: Draft, account: ObjectKey, role: ObjectKey, binding: ObjectKey
) -> bool:
    """Return whether a role and a binding are exactly what the account's `rules` arg creates."""
    if not (draft.can_merge(role) and draft.can_merge(binding)):
        return False
    labels = pick(labels_and_annotations(draft.objects[account]), labels="labels")
    return (
        all(labels_and_annotations(draft.objects[key]) == labels for key in (role, binding))
        and bool(draft.objects[role].get("rules"))
        and role_in(binding, draft.objects[binding]) == role
        and len(draft.objects[binding].get("subjects", ())) == 1
        and accounts_in(draft, binding) == [account]
    )


def _rule(rule: Manifest) -> Args:
    groups = None if rule.get("apiGroups") == [""] else rule.get("apiGroups")
    return non_empty({"groups": groups}) | pick(
        rule, resources="resources", names="resourceNames", urls="nonResourceURLs", verbs="verbs"
    )
