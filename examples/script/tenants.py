"""Builds a graph in a loop, saves it in the current folder, and runs it in the sandbox."""

import sys

from stackwire import GraphBuilder
from stackwire.k8s import ConfigMapUnit, ExistingClusterUnit, NamespaceUnit
from stackwire_engine import Engine

builder = GraphBuilder("tenants")
cluster = builder.add("cluster", ExistingClusterUnit).cluster
for tenant in ("red", "blue"):
    namespace = builder.add(
        tenant, NamespaceUnit, inputs=NamespaceUnit.Inputs(cluster=cluster)
    ).namespace
    settings = ConfigMapUnit.Args(name="settings", data={"tenant": tenant})
    builder.add(
        f"{tenant}-settings", ConfigMapUnit, settings, ConfigMapUnit.Inputs(namespace=namespace)
    )

print(f"Saved {builder.save()}")
sys.exit(0 if Engine(builder.build("sandbox")).run().ok else 1)
