"""Installs Helm releases, and claims each release and each object of its chart."""
