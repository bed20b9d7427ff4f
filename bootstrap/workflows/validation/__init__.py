"""The checks of `kbs validate`."""
