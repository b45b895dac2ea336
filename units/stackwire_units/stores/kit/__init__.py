"""What the programs of all servers, databases and backups share."""
