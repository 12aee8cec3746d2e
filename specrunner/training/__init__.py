"""One file a parallel mode, around one training loop that records what the checks ask for."""
