"""Rank groups as the main process sees them: starting, supervising, and explaining a failure."""
