"""Graphs with servers, and their own clients in pods that are wired to them."""

from tests.support.project import instance, placed

FORMAT_2 = {"format": 2}
AWKWARD_PASSWORD = "p@ss:w/rd %41 'x' \"y\" \\z #$(HOME) {host} é"


def served(kind, **args):
    return {"unit": f"{kind}.server", "inputs": {"cluster": "cluster"}, "args": args}


def on(server, unit, settings=None, **args):
    return instance(unit, {"server": server}, settings, **args)


def client(image, *connections, **args):
    """A pod of the image that only waits, with the usual variables of its connections."""
    wires = {"connections": list(connections)}
    idle = {"command": ["sleep", "86400"], "termination_grace": 0, "patience": 120}
    return placed("k8s.workload", wires, image=image, **idle | args)


def backup(unit, database, **args):
    return instance(unit, {"database": database, "bucket": "backups"}, **args)


def storage(**args):
    """A server with the bucket `backups`."""
    return {"storage": served("s3", **args), "backups": on("storage", "s3.bucket")}


def restricted(app):
    label = "pod-security.kubernetes.io/enforce=restricted"
    app.cluster.kubectl("label", "namespace", app.namespace, label)
    return app


def restart(app, server):
    app.kubectl("delete", "pod", f"{server}-0")
    app.kubectl("rollout", "status", f"statefulset/{server}", "--timeout=200s")


def psql(app, name, statement, **options):
    """Run a statement in the terminal of a database or a server."""
    return app.inside(name, "psql", "-Atc", statement, **options).out.strip()


def shell(app, name, script, **options):
    return app.inside(name, "sh", "-ec", script, **options).out.strip()


def listed(app, name, *flags):
    return app("restore", name, "--list", "--json", *flags).json["backups"]


def restore(app, name, *flags, **options):
    return app("restore", name, "--yes", "--json", *flags, **options)


def weed(app, *commands):
    """Run commands in the shell of the S3 server `storage`."""
    return app("terminal", "storage", stdin="\n".join(["lock", *commands, "unlock\n"])).out
