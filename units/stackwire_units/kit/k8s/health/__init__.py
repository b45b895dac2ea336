"""The health of objects in a cluster, from watches that all instances share."""
