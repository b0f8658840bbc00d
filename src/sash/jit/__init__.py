"""Building vector code, compiling it for a target, and keeping it on disk. The only user of llvmlite."""
