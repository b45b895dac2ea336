"""Upgrades what earlier releases stored, on reading. Other code knows only today's formats."""
