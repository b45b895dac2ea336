"""Each command's module and summary.

This imports nothing, so that `--help` costs little more than Python's start.
"""

_SECTIONS = {
    "Write": {
        "init": ("authoring", "Write a starter graph."),
        "design": ("design", "Edit and deploy a graph on a canvas."),
        "check": ("authoring", "Report every error in a graph, offline."),
        "add": ("importers", "Make units of a provider, of CRDs or of a chart."),
        "rename": ("authoring", "Rename an instance without recreating it."),
        "upgrade": ("authoring", "Rewrite a graph in the newest format. No plan changes."),
        "secret": ("secret", "Keep secrets, encrypted, beside a graph."),
        "units": ("units", "List or search the units, or describe one."),
        "schema": ("units", "Print the graph file's JSON Schema."),
        "import": ("importers", "Turn manifests or a Compose file into a graph."),
        "render": ("render", "Turn a graph into manifests, or a diagram."),
    },
    "Deploy": {
        "preview": ("deploy", "Show what a run would do, and why."),
        "run-graph": ("deploy", "Bring the world to the graph."),
        "rollback": ("deploy", "Bring the world back to an earlier revision."),
        "destroy": ("deploy", "Tear down, in reverse order."),
        "drift": ("deploy", "Show what changed behind Stackwire's back."),
        "rotate": ("deploy", "Make an instance's generated secrets anew."),
        "backup": ("deploy", "Take a backup of a database, a volume or a bucket."),
        "restore": ("deploy", "List, verify or restore backups."),
    },
    "Look": {
        "status": ("status", "Show what is deployed."),
        "outputs": ("status", "Print the entities that instances yield."),
        "history": ("status", "List revisions and past runs, or compare two revisions."),
        "environments": ("status", "List the environments that have state."),
        "terminal": ("live", "Open an instance's terminal, or run a command in it."),
        "logs": ("live", "Print an instance's logs."),
        "port-forward": ("live", "Lead local ports to an instance."),
    },
    "Upkeep": {
        "forget": ("deploy", "Drop instances from the state, and leave their objects."),
        "unlock": ("deploy", "Break the lock of a run that is gone."),
        "relocate": ("deploy", "Go on with this copy of a folder of state."),
        "sandbox": ("sandbox", "Control the embedded cluster."),
        "completion": ("dispatch", "Print a script for shell completion."),
        "doctor": ("sandbox", "Say which tools are used, and from where."),
    },
}
MODULES = {name: module for section in _SECTIONS.values() for name, (module, _) in section.items()}

_HEAD = """Usage: stackwire [OPTIONS] COMMAND [ARGS]...

  Typed infrastructure units, wired into a graph, each run as its own Pulumi
  program.

  GRAPH is a graph file, or a folder that holds graph.yaml. It defaults to the
  current folder.

Options:
  --version   Show the version and exit.
  -h, --help  Show this message and exit."""


def help_text() -> str:
    lines = [_HEAD]
    for title, section in _SECTIONS.items():
        lines += [
            "",
            f"{title}:",
            *(f"  {name:12}  {summary}" for name, (_, summary) in section.items()),
        ]
    return "\n".join(lines)
