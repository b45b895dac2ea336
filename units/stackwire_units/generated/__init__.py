"""The programs of the units that `stackwire add` generates."""
