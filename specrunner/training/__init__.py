"""One training loop, which records what the checks ask for, and a file for each parallel mode."""
