# Tracebacks for a unit's author leave out this package's frames.
__stackwire_hide_frames__ = True
