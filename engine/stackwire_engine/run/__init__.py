"""Changes the world and the state: applying, destroying, forgetting."""
