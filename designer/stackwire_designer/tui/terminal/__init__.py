"""A terminal emulator on a pty."""
