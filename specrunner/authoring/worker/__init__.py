"""The parts of `new` and `export` that import torch and the user's code, in a child of the fork server."""
