"""Works out what a command would do, and whether that is allowed. Planning changes nothing."""
