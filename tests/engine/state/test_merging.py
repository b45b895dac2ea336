"""Splitting a merged checkpoint gives back the checkpoints that were merged."""

from hypothesis import given
from hypothesis import strategies as st

from stackwire_engine.state.checkpoint import ROOT_TYPE, Checkpoint
from stackwire_engine.state.merging import (
    StackMember,
    member_of,
    merge,
    part_of,
    providers_in,
    reference_to,
)

# Names that look like parts of a URN must stay names.
NAMES = st.sampled_from(["a", "b", "ns/a", "a::b", "a$b", "urn:pulumi:shared::p::x$", "é"])


@st.composite
def checkpoints(draw, member):
    root = {"urn": member.root, "custom": False, "type": ROOT_TYPE, "outputs": {"a": member.root}}
    providers = [
        {
            "urn": member.urn("pulumi:providers:kubernetes", cluster),
            "custom": True,
            "id": f"id-of-{member.stack}-{cluster}",
            "type": "pulumi:providers:kubernetes",
            "inputs": {"kubeconfig": cluster},
            "parent": member.root,
        }
        for cluster in draw(st.lists(st.sampled_from("xy"), min_size=1, unique=True))
    ]
    resources = []
    for name in draw(st.lists(NAMES, unique=True, max_size=5)):
        earlier = [resource["urn"] for resource in resources]
        some = st.lists(st.sampled_from(earlier), unique=True) if earlier else st.just([])
        parent = draw(st.sampled_from([member.root, *earlier]))
        types = "k:v1:A" if parent == member.root else f"{parent.split('::')[2]}$k:v1:A"
        resources.append(
            {
                "urn": member.urn(types, name),
                "custom": True,
                "type": "k:v1:A",
                "inputs": {"text": parent},
                "parent": parent,
                "provider": reference_to(draw(st.sampled_from(providers))),
                "dependencies": draw(some),
                "propertyDependencies": {"spec": draw(some), "kind": None},
                **({"delete": True} if draw(st.booleans()) else {}),
            }
        )
    return Checkpoint({"resources": [root, *providers, *resources]})


MEMBERS = [StackMember("p", f"prod.{name}", name) for name in ("m1", "m10", "m2")]


@given(st.tuples(*map(checkpoints, MEMBERS)))
def test_a_split_gives_back_each_part(parts):
    pairs = list(zip(MEMBERS, parts, strict=True))
    assert all(member.can_merge(part) for member, part in pairs)
    merged = merge("p", [member.to_shared(part) for member, part in pairs], None)
    for member, part in pairs:
        own = member.from_shared(part_of(merged, member.name).resources, providers_in(part))
        assert own == part.resources


@given(st.tuples(*map(checkpoints, MEMBERS)))
def test_a_merged_checkpoint_is_valid_and_has_each_provider_once(parts):
    merged = merge("p", map(StackMember.to_shared, MEMBERS, parts), None)
    seen = set()
    for resource in merged.resources:
        needed = [
            resource.get("parent"),
            resource.get("provider"),
            *resource.get("dependencies", ()),
        ]
        assert seen.issuperset(filter(None, needed))
        assert resource["urn"] not in seen
        seen |= {resource["urn"], f"{resource['urn']}::{resource.get('id')}"}
        others = {member_of(urn) for urn in resource.get("dependencies", ())}
        assert others <= {member_of(resource["urn"])}
    clusters = {item["inputs"]["kubeconfig"] for part in parts for item in providers_in(part)}
    assert len(providers_in(merged)) == len(clusters)


@given(
    checkpoints(MEMBERS[0]),
    st.sampled_from(
        ["twin", "alias", "pending", "on provider", "late provider", "secret provider"]
    ),
)
def test_a_checkpoint_that_would_not_survive_is_refused(part, flaw):
    root, provider, *others = part.resources
    thing = {"urn": MEMBERS[0].urn("k:v1:B", "b"), "type": "k:v1:B", "parent": root["urn"]}
    other_provider = provider | {"urn": provider["urn"] + "2", "inputs": {"kubeconfig": "other"}}
    added = {
        "twin": provider | {"urn": provider["urn"] + "2"},
        "alias": thing | {"aliases": ["urn"]},
        "pending": thing,
        "late provider": other_provider | {"dependencies": [root["urn"]]},
        "secret provider": other_provider | {"inputs": {"kubeconfig": {"ciphertext": "x"}}},
        "on provider": thing | {"dependencies": [provider["urn"]]},
    }[flaw]
    deployment = {"resources": [root, provider, *others, added]}
    deployment["pending_operations"] = [{"type": "creating"}] * (flaw == "pending")
    assert not MEMBERS[0].can_merge(Checkpoint(deployment))
