"""Works out what a run would do, and whether it may. Nothing here changes anything."""
