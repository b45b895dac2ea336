"""Changes live objects and the state: applies plans, rolls back, takes and restores backups."""
