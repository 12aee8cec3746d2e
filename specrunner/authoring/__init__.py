"""What `new`, `init`, `explain` and `export` do. Only `worker/` imports torch."""
