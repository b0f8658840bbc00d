"""Plans: the strategy and schedule for a resolved problem, compiled and ready to run."""
