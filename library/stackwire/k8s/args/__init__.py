"""Groups of args that several units share, or that would crowd one."""
