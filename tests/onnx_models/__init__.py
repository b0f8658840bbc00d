"""Models for `sash check` and `sash fix`, and the runtimes that they are held to."""
