"""Child processes: the fork server that starts them, and the main process's handles on them."""
