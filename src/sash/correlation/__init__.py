"""The correlation of any array with one kernel."""
