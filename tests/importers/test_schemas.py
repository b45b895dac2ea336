"""What `add` makes of schemas, as `check`, `units` and `render` then see it."""

import io
import json
import tarfile

import jsonschema
import pytest
import yaml

from stackwire import GraphError, Secret, load
from stackwire.catalogue.catalogue import describe
from stackwire.generated.schema import to_source
from stackwire.graph.model import catalogue_of, review_of
from tests.support.charts import put_chart
from tests.support.project import crd, instance, placed, stackwire
from tests.support.providers import add, write

TEXT = {"type": "string"}
SPEC = {
    "type": "object",
    "required": ["size", "mode"],
    "properties": {
        "size": {"type": "integer", "description": "How [bold]large[/bold]\x1b[2J it is."},
        "mode": {"type": "string", "enum": ["fast", "safe"], "default": "safe"},
        "port": {"x-kubernetes-int-or-string": True},
        "version": TEXT,
        "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": True},
        "disks": {"type": "array", "items": {"type": "object", "properties": {"name": TEXT}}},
        **dict.fromkeys(["from", "schema", "copy", "_private", "model_config", "a.b/c"], TEXT),
    },
}
CLUSTER = instance("k8s.existing-cluster")


def store(spec=SPEC, group="acme.test"):
    return crd(group, "Store", {"type": "object", "properties": {"spec": spec}})


def with_args(project, unit, args):
    """Load the graph with one instance, whose args are given as YAML."""
    write(project, cluster=CLUSTER, it=placed(unit, ARGS=0))
    file = project.folder / "graph.yaml"
    file.write_text(file.read_text().replace("ARGS: 0", args))
    return load(project.folder)


@pytest.fixture
def stores(project):
    project.put("store.json", store())
    add(project, "crds", "store.json")
    return project


def test_other_files_in_a_folder_of_crds_are_passed_over(project):
    project.put("operator/store.json", store())
    project.put("operator/kustomization.yaml", "resources: [store.json]")
    assert add(project, "crds", "operator").json["units"] == ["crd.store"]


def test_a_field_that_may_be_null_may_be_left_out(project):
    note = TEXT | {"nullable": True}
    project.put(
        "store.json", store({"required": ["note"], "properties": {"note": note}, "type": "object"})
    )
    add(project, "crds", "store.json")
    assert to_source(with_args(project, "crd.store", "spec: {}").instances["it"].args) == {
        "spec": {}
    }


def test_any_name_reaches_the_object_as_the_crd_spells_it(stores):
    odd = {
        "from": "a",
        "schema": "b",
        "copy": "c",
        "_private": "d",
        "model_config": "e",
        "a.b/c": "f",
    }
    written = f"size: 1, port: 80, version: 1.10, free: {{a: [1]}}, {json.dumps(odd)[1:-1]}"
    with_args(stores, "crd.store", f"spec: {{{written}}}")
    expected = {"size": 1, "port": 80, "version": "1.10", "free": {"a": [1]}, **odd}
    assert yaml.safe_load(stores("render").out)["spec"] == expected


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("{}", "'size' is required"),
        ("{size: big}", "Write a whole number"),
        ("{size: 1, mode: slow}", "Choose from: fast, safe"),
        ("{size: 1, disks: [{nam: a}]}", "Did you mean 'name'"),
    ],
)
def test_mistakes_are_found_offline(stores, spec, words):
    with pytest.raises(GraphError, match=words):
        with_args(stores, "crd.store", f"spec: {spec}")


def test_it_is_listed_found_and_described_as_text(stores):
    found = stackwire("units", "--search", "STORE crd", cwd=stores.folder).out
    assert found.split() == ["crd.store", "A", "Store."]
    page = stackwire("units", "crd.store", cwd=stores.folder).out
    assert "How [bold]large[/bold]" in page
    assert "\x1b" not in page
    schema = stackwire("schema", cwd=stores.folder).json
    write(stores, it=instance("crd.store", spec={"sise": 1}))
    with pytest.raises(jsonschema.ValidationError, match="sise"):
        jsonschema.validate(yaml.safe_load((stores.folder / "graph.yaml").read_text()), schema)


def test_adding_again_upgrades_and_says_what_breaks(stores):
    sound = placed("crd.store", spec={"size": 1})
    write(stores, cluster=CLUSTER, a=sound, b=placed("crd.store", spec={"size": 1, "version": "2"}))
    fewer = {key: each for key, each in SPEC["properties"].items() if key != "version"}
    stores.put("store.json", store(SPEC | {"properties": fewer}))
    stores.put("other.json", store(group="other.test"))
    added = add(stores, "crds", "store.json", "other.json").json
    assert (added["changed"], added["new"]) == (["crd.store"], ["crd.other-store"])
    assert added["broken"] == ["b"]
    assert "has no key 'version'" in added["problems"][0]["cause"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "\ufeff" + text.replace("\n", "\r\n"), None),
        (lambda text: text + "<<<<<<< HEAD\n", "line 3 of schemas/crd.jsonl is damaged"),
        (lambda text: text.replace("store.json", "x"), "Run `stackwire add crds store.json"),
        (lambda text: text.replace('"format":1', '"format":2'), "Upgrade Stackwire"),
        (lambda text: text.replace('"int"', '"what"'), "the schema of 'crd.store' is corrupt"),
    ],
)
def test_a_schema_file_as_git_may_leave_it(stores, change, words):
    file = stores.folder / "schemas/crd.jsonl"
    file.write_bytes(change(file.read_text()).encode())
    write(stores, cluster=CLUSTER, a=placed("crd.store", spec={"size": 1}))
    assert (words or "") in stores("check", status=2 if words else 0).err


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["crds", "graph.yaml"], "no CustomResourceDefinition"),
        (["crds", "store.json", "--prefix", "../x"], "has a dot"),
        (["provider", "hashicorp/aws"], "not a provider at an exact version"),
        (["provider", "acme/crd@1.0.0"], "'crd' is already used"),
        (["crds", "service.json", "--prefix", "k8s"], "'k8s.service' already exists"),
    ],
)
def test_bad_input_changes_nothing(stores, args, words):
    stores.put("service.json", crd("acme.test", "Service"))
    before = stores.files()
    assert words in add(stores, *args, status=2).err
    assert stores.files() == before


@pytest.mark.cluster
class TestCharts:
    """They need Helm, and no cluster."""

    def test_inferred_values_have_help_and_refuse_nothing(self, project):
        put_chart(project)
        add(project, "chart", "blog")
        given = (
            "{replica: 2, image: {tag: '1.10', more: [1]}, page: off, resources: 5, extra: {a: b}}"
        )
        graph = with_args(project, "chart.blog", f"values: {given}")
        expected = yaml.safe_load(given)
        assert to_source(graph.instances["it"].args.values) == expected
        assert [each.remedy for each in review_of(graph).warnings] == ["Did you mean 'replicas'?"]
        records = describe(catalogue_of(graph).unit("chart.blog"))["records"]
        docs = {each["name"]: each["doc"] for fields in records.values() for each in fields}
        assert docs["replicas"] == "How many pods serve the page. (Default: 1)"
        assert docs["tag"] == 'Its tag. (Default: "stable")'
        assert docs["greeting"] == 'What the page says. (Default: "hello")'
        assert (docs["password"], docs["extra"]) == ("Is not shown.", "")
        graph = with_args(project, "chart.blog", "values: {image: {tag: null}, page: , limits: 1}")
        assert to_source(graph.instances["it"].args.values) == {
            "image": {"tag": None},
            "page": None,
            "limits": 1,
        }

    def test_a_key_that_is_only_in_a_comment_is_no_typo(self, project):
        put_chart(project, values="replicas: 1\n# replica: 2\n")
        add(project, "chart", "blog")
        assert review_of(with_args(project, "chart.blog", "values: {replica: 2}")).warnings == []

    def test_subcharts_bring_their_values_and_a_secret_is_never_taken_for_a_map(self, project):
        put_chart(project, {"properties": {"db": {"type": "object", "required": ["port"]}}})
        project.put("blog/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}")
        project.put("blog/charts/db/values.yaml", "port: 5432\npassword:\n")
        add(project, "chart", "blog")
        values = "{db: {password: {env: HOME}}, other: {env: HOME}}"
        graph = with_args(project, "chart.blog", f"values: {values}")
        assert isinstance(graph.instances["it"].args.values.db.password, Secret)
        assert isinstance(graph.instances["it"].args.values.other, Secret)
        assert review_of(graph).warnings == []

    def test_an_archive_is_unpacked_within_its_folder(self, project, tmp_path):
        put_chart(project)

        def pack(*more):
            with tarfile.open(project.folder / "blog.tgz", "w:gz") as archive:
                archive.add(project.folder / "blog", "blog")
                for member in more:
                    archive.addfile(member, io.BytesIO())

        for name in (f"blog/../../{tmp_path.name}/outside", str(tmp_path / "outside")):
            pack(tarfile.TarInfo(name))
            assert "not a valid Helm chart" in add(project, "chart", "blog.tgz", status=2).err
        link = tarfile.TarInfo("blog/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        pack(link, tarfile.TarInfo("blog/link/outside"))
        add(project, "chart", "blog.tgz")
        assert with_args(project, "chart.blog", "values: {replicas: 2}").instances["it"]
        assert not (tmp_path / "outside").exists()

    @pytest.mark.parametrize("unit", ["chart.blog", "k8s.helm-release"])
    def test_a_missing_dependency_is_an_error_from_check(self, project, unit):
        put_chart(project)
        add(project, "chart", "blog")
        about = {"apiVersion": "v2", "name": "blog", "version": "1.0.0"}
        needs = [{"name": "db", "version": "1.0.0", "alias": "store"}]
        project.put("blog/Chart.yaml", about | {"dependencies": needs})
        with_args(project, unit, "wait: false" if unit == "chart.blog" else "path: blog")
        refusal = project("check", status=2).err
        assert "dependency db" in refusal
        assert "helm dependency build" in refusal
        project.put("db/Chart.yaml", about | {"name": "db"})
        (project.folder / "blog/charts").mkdir()
        with tarfile.open(project.folder / "blog/charts/db-1.0.0.tgz", "w:gz") as archive:
            archive.add(project.folder / "db", "db")
        project("check")
        project("render")

    def test_a_schema_is_held_to(self, project):
        tree = {"type": "object", "properties": {"next": {"$ref": "#/$defs/tree"}, "leaf": TEXT}}
        page = {"type": "object", "required": ["greeting", "owner"], "properties": {"owner": TEXT}}
        properties = {
            "replicas": {"type": "integer"},
            "page": page,
            "tree": {"$ref": "#/$defs/tree"},
        }
        put_chart(project, {"properties": properties, "$defs": {"tree": tree}})
        add(project, "chart", "blog")
        with_args(
            project, "chart.blog", "values: {page: {owner: me}, tree: {next: {next: 1}}, x: 1}"
        )
        for values, words in [("{}", "'page' is required"), ("{page: {}}", "'owner' is required")]:
            with pytest.raises(GraphError, match=words):
                with_args(project, "chart.blog", f"values: {values}")
        with pytest.raises(GraphError, match="Write a whole number"):
            with_args(project, "chart.blog", "values: {page: {owner: me}, replicas: many}")
