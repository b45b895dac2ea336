"""Accounts, roles and bindings."""

from itertools import takewhile

from stackwire_designer.importing.cleaning import Manifest
from stackwire_designer.importing.draft import Args, Draft, Key, marks_of, present, renamed

BINDINGS = ("RoleBinding", "ClusterRoleBinding")


def add_account(draft: Draft, key: Key, account: Manifest) -> None:
    args = renamed(account, mount_token="automountServiceAccountToken")
    args["pull_secrets"] = [each["name"] for each in account.get("imagePullSecrets", ())]
    name = draft.add(key, "k8s.service-account", "account", args)
    role, binding = (key.beside(kind, key.name) for kind in ("Role", "RoleBinding"))
    if _are_its_alone(draft, key, role, binding):
        draft.args_of(key)["rules"] = list(map(_rule, draft.objects[role]["rules"]))
        draft.parts |= {role: name, binding: name}
    elif any(key in accounts_in(draft, other) for other, _ in draft.of_kinds(*BINDINGS)):
        draft.args_of(key)["uses_api"] = True


def add_role(draft: Draft, key: Key, role: Manifest) -> None:
    selectors = role.get("aggregationRule", {}).get("clusterRoleSelectors", ())
    args = {
        "rules": list(map(_rule, role.get("rules", ()))),
        "aggregates": [each["matchLabels"] for each in selectors],
    }
    draft.add(key, "k8s.role" if key.kind == "Role" else "k8s.cluster-role", "role", args)


def add_binding(draft: Draft, key: Key, binding: Manifest) -> None:
    role = role_in(key, binding)
    accounts = accounts_in(draft, key)
    subjects = binding.get("subjects", ())
    # Wired ones come first among the subjects, so the rest are named once one must be.
    wired = list(takewhile(draft.is_typed, accounts))
    args: Args = {
        "accounts": [f"{it.namespace}/{it.name}".lstrip("/") for it in accounts[len(wired) :]],
        "users": [each["name"] for each in subjects if each["kind"] == "User"],
        "groups": [each["name"] for each in subjects if each["kind"] == "Group"],
    }
    inputs = draft.placement(key.namespace) | present(
        {"accounts": [draft.names[it] for it in wired]}
    )
    if draft.is_typed(role):
        inputs["role"] = draft.names[role]
    else:
        args["role" if role.kind == "Role" else "cluster_role"] = role.name
    unit = "k8s.role-binding" if key.kind == "RoleBinding" else "k8s.cluster-role-binding"
    draft.add(key, unit, "binding", args, inputs)


def role_in(key: Key, binding: Manifest) -> Key:
    reference = binding.get("roleRef", {})
    return key.beside(reference.get("kind", ""), reference.get("name"))


def accounts_in(draft: Draft, binding: Key) -> list[Key]:
    """Return the accounts that a binding grants its role to."""
    found = []
    for each in draft.objects[binding].get("subjects", ()):
        if each.get("kind") == "ServiceAccount":
            key = Key("ServiceAccount", each.get("namespace", binding.namespace), each.get("name"))
            # What names no namespace is rendered in `default`, and a chart's binding says so.
            unplaced = key._replace(namespace="")
            is_unplaced = key.namespace == "default" and unplaced in draft.objects
            found.append(unplaced if is_unplaced and key not in draft.objects else key)
    return found


def _are_its_alone(draft: Draft, account: Key, role: Key, binding: Key) -> bool:
    """Whether a role and a binding are just what the account's `rules` would make."""
    if not (draft.may_be_a_part(role) and draft.may_be_a_part(binding)):
        return False
    labels = renamed(marks_of(draft.objects[account]), labels="labels")
    return (
        all(marks_of(draft.objects[each]) == labels for each in (role, binding))
        and bool(draft.objects[role].get("rules"))
        and role_in(binding, draft.objects[binding]) == role
        and len(draft.objects[binding].get("subjects", ())) == 1
        and accounts_in(draft, binding) == [account]
    )


def _rule(rule: Manifest) -> Args:
    groups = None if rule.get("apiGroups") == [""] else rule.get("apiGroups")
    return present({"groups": groups}) | renamed(
        rule, resources="resources", names="resourceNames", urls="nonResourceURLs", verbs="verbs"
    )
