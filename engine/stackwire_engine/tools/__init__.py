"""Finds or installs the external programs that Stackwire runs, such as Pulumi and kubectl."""
