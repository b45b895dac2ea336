"""Units for testing the engine.

They are installed as anyone else's would be, through entry points.
"""

import os
import time
from typing import Any, Literal

import stackwire
from stackwire import Context, Entity, Late, Secret, StackwireError, Unit
from stackwire.k8s import Cluster


class Note(Entity, type="test.note"):
    text: Late[str]


class Password(Entity, type="test.password"):
    value: Secret


class NoteUnit(Unit, type="test.note", program="note"):
    """Joins its text to that of its inputs. It needs no cluster."""

    class Args(stackwire.Args):
        text: str = ""
        unseen: str = ""
        late: bool = False
        has_alias: bool = False
        seconds: float = 0
        fault: Literal["fail", "crash", "bad-output", "die", "flood", "refuse"] | None = None

    class Inputs(stackwire.Inputs):
        notes: list[Note] = []

    class Outputs(stackwire.Outputs):
        note: Note
        twin: Note


def note(ctx: Context[NoteUnit]):
    import pulumi

    if ctx.args.fault == "refuse":
        raise StackwireError("it refuses its inputs")

    def work(_):
        if pulumi.runtime.is_dry_run():
            return pulumi.output.UNKNOWN
        with (ctx.folder / "journal").open("a", buffering=1) as journal:
            journal.write(f"start {ctx.id} {os.getpid()}\n")
            deadline = time.monotonic() + ctx.args.seconds
            while time.monotonic() < deadline or (ctx.folder / f"hold-{ctx.id}").exists():
                ctx.progress("working")
                time.sleep(0.05)
            journal.write(f"end {ctx.id} {os.getpid()}\n")
        match ctx.args.fault:
            case "fail":
                raise StackwireError("it was told to fail", "Tell it not to.")
            case "crash":
                return 1 / 0
            case "die":
                os._exit(1)
            case "flood":
                print(("x" * 1000 + "\n") * 1500, end="")
                print("the last line")
        return 7 if ctx.args.fault == "bad-output" else ctx.args.text

    options = pulumi.ResourceOptions(aliases=[pulumi.Alias("old")] if ctx.args.has_alias else None)
    worked = pulumi.ComponentResource("test:index:Work", "work", opts=options).urn.apply(work)
    own = worked if ctx.args.late or ctx.args.fault else ctx.args.text
    parts = [own, *(each.text for each in ctx.inputs.notes)]
    text = stackwire.when_known(
        lambda *texts: texts[0] if len(texts) == 1 else f"({' '.join(texts)})", *parts
    )
    ctx.status("text", text)
    ctx.status("kubeconfig", os.environ["KUBECONFIG"])
    return NoteUnit.Outputs(note=Note(text=text), twin=Note(text=text))


class PasswordUnit(Unit, type="test.password", program="password"):
    """Hands a secret on, and is careless with it."""

    class Args(stackwire.Args):
        given: Secret | None = None
        note: str = ""
        fail: bool = False

    class Inputs(stackwire.Inputs):
        source: Password | None = None

    class Outputs(stackwire.Outputs):
        password: Password


def password(ctx: Context[PasswordUnit]):
    value = (
        ctx.inputs.source.value
        if ctx.inputs.source
        else ctx.args.given or ctx.generated("password")
    )
    print(f"printing {value.reveal()}")
    ctx.progress(f"using {value.reveal()}")
    ctx.status("dsn", f"postgres://me:{value.reveal()}@db")
    if ctx.args.fail:
        raise ValueError(f"cannot use {value.reveal()}")
    return PasswordUnit.Outputs(password=Password(value=value))


class ObjectUnit(Unit, type="test.object", program="objects"):
    """Makes objects in a cluster, and may copy a note into the first."""

    class Args(stackwire.Args):
        manifests: list[dict[str, Any]]

    class Inputs(stackwire.Inputs):
        cluster: Cluster
        after: list[Entity]

    class Outputs(stackwire.Outputs):
        uid: Note


def objects(ctx: Context[ObjectUnit]):
    from stackwire_units.kit.k8s.objects import Objects

    scope = Objects(ctx, ctx.inputs.cluster)
    applied = [scope.apply(each) for each in ctx.args.manifests]
    return ObjectUnit.Outputs(
        uid=Note(text=applied[0].live()["metadata"]["uid"] if applied else "")
    )
