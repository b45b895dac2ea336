"""Upgrades what earlier releases have stored, as it is read."""
