"""Running programs: their steps, layouts, threads and memory."""
