"""What `new`, `init`, `explain` and `export` do. Only `worker/` and `standalone/` import torch."""
