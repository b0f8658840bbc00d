"""What all generators share: schedules and their linking, vectors, rows, borders and the epilogue."""
