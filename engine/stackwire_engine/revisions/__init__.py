"""What each run stores of itself, and how an earlier graph is made from that again."""
