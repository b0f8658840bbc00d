"""Running kernels: threads, scratch memory and aligned outputs."""
