"""The part of `record` that runs inside the user's script.

That Python may not have specrunner, so these files are loaded by their path, and import only each other, the
standard library, torch and numpy. They import torch only once the script has.
"""
