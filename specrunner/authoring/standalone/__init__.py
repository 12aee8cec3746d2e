"""Code that is copied into exported scripts, each definition only if the script uses it.

It may import torch, numpy, the standard library and its neighbours here, and nothing else.
"""
