"""Where windows fall, and what is done with the cells under them. No arrays here."""
