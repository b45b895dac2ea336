"""The programs of `image.build` and `image.registry`."""
