"""The benchmark's applications, as the users of other tools would write them."""
