"""Drives the real command, as a user would."""

import json
import os
import re
import shlex
import subprocess
import sys
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

COMMAND = Path(sys.executable).with_name("stackwire")
REPOSITORY = Path(__file__).parents[2]
SERVE = ["sh", "-c", 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def steps(self):
        return self.json["instances"]

    @property
    def changed(self):
        return {
            name: step["action"] for name, step in self.steps.items() if step["action"] != "none"
        }

    def changes(self, name):
        """What the step does to each object, which is named without its namespace."""
        return {
            re.sub(r" \S+/", " ", each["object"]): each["action"]
            for each in self.steps[name]["changes"]
        }

    def fields(self, name):
        changes = self.steps[name]["changes"]
        return {
            field["path"]: (field["before"], field["after"])
            for each in changes
            for field in each["fields"]
        }

    @property
    def losses(self):
        """The data that would be lost without consent, each with the flag that allows it."""
        refused = (each for each in self.json["data_loss"] if not each["is_allowed"])
        return {re.sub(r" \S+/", " ", each["object"]): each["flag"] for each in refused}

    @property
    def suggested_flags(self):
        """The flags at the end of a refusal."""
        return shlex.split(self.json["error"].rsplit("`", 2)[1])

    @property
    def results(self):
        return {name: step["result"] for name, step in self.steps.items()}


def stackwire(*args, status=0, env=None, stdin="", cwd=None, prefix=()):
    done = subprocess.run(
        [*prefix, COMMAND, *map(str, args)],
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
    )
    assert status is None or done.returncode == status, (
        f"exit {done.returncode}\n{gist(done.stdout)}\n{done.stderr}"
    )
    return Result(done.returncode, done.stdout, done.stderr)


def gist(output):
    try:
        return "\n".join(
            f"{name}: {step['reason']}" for name, step in json.loads(output)["instances"].items()
        )
    except (ValueError, KeyError, TypeError):
        return output


def instance(unit, inputs=None, settings=None, **args):
    return {"unit": unit, "inputs": inputs or {}, "args": args, **(settings or {})}


def note(*sources, settings=None, **args):
    wires = [source if "." in source else f"{source}.note" for source in sources]
    return instance("test.note", {"notes": wires}, settings, **args)


def placed(unit, wires=None, /, **args):
    return instance(unit, {"cluster": "cluster", **(wires or {})}, **args)


def volume(wires=None, settings=None, **args):
    return instance(
        "k8s.volume", wires or {"cluster": "cluster"}, settings, **{"size": "1Mi"} | args
    )


def raw(*objects, **args):
    return placed("k8s.manifest", objects=list(objects), **args)


def manifest(api_version, kind, name, **body):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **body}


def crd(group, kind, schema=None, versions=("v1",)):
    schema = {
        "openAPIV3Schema": schema
        or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    }
    served = [
        {"name": name, "served": True, "storage": name == versions[0], "schema": schema}
        for name in versions
    ]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": served}
    return manifest(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        f"{names['plural']}.{group}",
        spec=spec,
    )


def web(greeting="hello", inputs=None, settings=None, **args):
    basics = {
        "image": "busybox:stable",
        "command": SERVE,
        "ports": {"http": 8080},
        "termination_grace": 0,
    }
    wires = inputs if inputs and "namespace" in inputs else {"cluster": "cluster", **(inputs or {})}
    return instance(
        "k8s.workload", wires, settings, **basics | {"env": {"GREETING": greeting}} | args
    )


class Project:
    def __init__(self, folder, cluster=None, namespace=None, prefix=()):
        """`prefix` is what every command starts with."""
        self.folder = folder
        self.cluster = cluster
        self.namespace = namespace
        self.prefix = prefix
        self.kubeconfig = cluster and cluster.kubeconfig
        self._started = []
        folder.mkdir()

    def __enter__(self):
        if self.cluster:
            self.cluster.kubectl("create", "namespace", self.namespace)
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()
        if self.cluster:
            self.cluster.kubectl("delete", "namespace", self.namespace, "--wait=false", check=False)

    def cluster_instance(self, **args):
        quirks = {"runs_pods": self.cluster.node}
        if self.cluster.node:
            quirks |= {
                "http_port": self.cluster.ports["http"],
                "https_port": self.cluster.ports["https"],
            }
            quirks["inside_proxy"] = f"http://127.0.0.1:{self.cluster.ports['proxy']}"
        basics = {"kubeconfig": self.kubeconfig, "namespace": self.namespace}
        return instance(
            "k8s.existing-cluster", **basics | args | {"quirks": quirks | args.get("quirks", {})}
        )

    def objects(self, *manifests, after=(), settings=None):
        return instance(
            "test.object",
            {"cluster": "cluster", "after": list(after)},
            settings,
            manifests=list(manifests),
        )

    def config_map(self, name, metadata=None, **data):
        metadata = {"name": name, "namespace": self.namespace, **(metadata or {})}
        return {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "data": data or {"key": "value"},
        }

    def write(self, top=None, **instances):
        """In names, `_` stands for `-`. An instance that is None is left out."""
        named = {"cluster": self.cluster_instance()} if self.cluster else {}
        named |= {name.replace("_", "-"): body for name, body in instances.items()}
        document = {
            "format": 1,
            "name": "test",
            "instances": {name: body for name, body in named.items() if body},
        }
        (self.folder / "graph.yaml").write_text(
            yaml.safe_dump(document | (top or {}), sort_keys=False)
        )
        return self

    def __call__(self, command, *args, **options):
        return stackwire(*command.split(), self.folder, *args, prefix=self.prefix, **options)

    def run(self, *args, **options):
        return self("run-graph", "--yes", "--json", *args, **options)

    def preview(self, *args, **options):
        return self("preview", "--json", *args, **options)

    def destroy(self, *args, **options):
        return self("destroy", "--yes", "--json", *args, **options)

    def rotate(self, name, **options):
        return self("rotate", name, "--yes", "--json", **options)

    def inside(self, name, *command, **options):
        """Run a command in the instance's terminal."""
        return self("terminal", name, "--", *command, **options)

    def connection(self, name):
        return self.outputs("--show-secrets", "--only", name)[name]["connection"]

    def outputs(self, *args):
        return self("outputs", "--json", *args).steps

    def start(self, command, *args):
        """In the background, and marked, so that all its processes can be found."""
        process = subprocess.Popen(
            [*self.prefix, COMMAND, command, self.folder, "--yes", "--json", *args],
            env=os.environ | {"TEST_PROJECT": str(self.folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def processes(self):
        found = psutil.process_iter(["environ", "status", "cmdline"])
        marked = (
            each
            for each in found
            if (each.info["environ"] or {}).get("TEST_PROJECT") == str(self.folder)
        )
        return [each for each in marked if each.info["status"] != psutil.STATUS_ZOMBIE]

    def journal(self):
        """What notes have done since the last look: `start a`, `end a` and so on."""
        file = self.folder / "journal"
        lines = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return [line.rpartition(" ")[0] for line in lines]

    def has_started(self, name):
        file = self.folder / "journal"
        return file.exists() and f"start {name} " in file.read_text()

    def kubectl(self, *args, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *args, **options)

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "--ignore-not-found", "-ojson") or "null")

    def uid(self, kind, name):
        return self.get(kind, name)["metadata"]["uid"]

    def names(self, kinds="deployments,statefulsets,services,ingresses,configmaps,secrets"):
        found = self.kubectl("get", kinds, "-oname").split()
        return sorted(name.partition("/")[2] for name in found if "kube-root-ca" not in name)

    def put(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text if isinstance(text, str) else json.dumps(text))

    def holding(self, text):
        """The files of the state that have the text in them, as it is or in base64."""
        forms = (text.encode(), b64encode(text.encode()).rstrip(b"="))
        kept = {
            path: content for path, content in self.files().items() if ".stackwire" in path.parts
        }
        return [
            path.name for path, content in kept.items() if any(form in content for form in forms)
        ]

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
