"""The module and the one-line summary of each command.

This module imports nothing, so that `stackwire --help` is nearly as fast as starting Python.
"""

_SECTIONS = {
    "Write": {
        "init": ("authoring", "Create a starter graph."),
        "design": ("design", "Edit and deploy a graph in a terminal UI."),
        "check": ("authoring", "Validate a graph, offline."),
        "add": ("importers", "Generate units from a provider, CRDs or a Helm chart."),
        "rename": ("authoring", "Rename an instance without recreating it."),
        "upgrade": ("authoring", "Convert a graph file to the newest format."),
        "secret": ("secret", "Manage a graph's encrypted secrets."),
        "units": ("units", "List, search or describe the available units."),
        "schema": ("units", "Print the JSON Schema for graph files."),
        "import": ("importers", "Convert Kubernetes manifests or a Compose file to a graph."),
        "render": ("render", "Convert a graph to Kubernetes manifests or a diagram."),
    },
    "Deploy": {
        "preview": ("deploy", "Show what run-graph would change, and why."),
        "run-graph": ("deploy", "Deploy a graph."),
        "dev": ("dev", "Deploy to the sandbox at every saved file, and follow the logs."),
        "rollback": ("deploy", "Redeploy an earlier revision."),
        "destroy": ("deploy", "Delete what a graph has deployed."),
        "drift": ("deploy", "Show changes that were made outside Stackwire."),
        "rotate": ("deploy", "Regenerate an instance's passwords and other secrets."),
        "backup": ("deploy", "Back up a database, a volume or a bucket."),
        "restore": ("deploy", "List, verify or restore backups."),
    },
    "Inspect": {
        "status": ("status", "Show what is deployed."),
        "outputs": ("status", "Print the outputs of deployed instances."),
        "history": ("status", "List revisions and past runs, or compare two revisions."),
        "environments": ("status", "List the environments that have state."),
        "terminal": ("live", "Open a shell in an instance, or run a command there."),
        "exec": ("live", "Run a local command with a workload's variables."),
        "logs": ("live", "Print an instance's logs."),
        "port-forward": ("live", "Forward local ports to an instance."),
    },
    "Maintain": {
        "forget": ("deploy", "Remove instances from the state without deleting objects."),
        "unlock": ("deploy", "Remove the lock that a crashed run left behind."),
        "relocate": ("deploy", "Use this copy of a state folder instead of the original."),
        "sandbox": ("sandbox", "Manage the sandbox, a local Kubernetes cluster."),
        "completion": ("dispatch", "Print a script for shell completion."),
        "doctor": ("sandbox", "Show which external tools are used, and where they are."),
    },
}
MODULES = {name: module for section in _SECTIONS.values() for name, (module, _) in section.items()}

_HEAD = """Usage: stackwire [OPTIONS] COMMAND [ARGS]...

  Deploy infrastructure from a graph. A graph is a YAML file that wires together
  instances of typed units. Each instance runs as its own Pulumi program.

  GRAPH is a graph file, or a folder that contains graph.yaml. It defaults to
  the current folder.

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
