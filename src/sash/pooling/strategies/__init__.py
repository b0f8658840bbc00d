"""One file or folder for each strategy of pooling: when it applies, its schedule, and its loop nest."""
