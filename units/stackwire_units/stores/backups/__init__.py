"""Backups and restores: one mechanism for databases, buckets and volumes."""
