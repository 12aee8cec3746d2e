"""The plain data that stages pass on. Nothing here imports torch or another stage."""
