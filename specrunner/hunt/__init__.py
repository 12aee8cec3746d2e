"""Looks for inputs on which a case fails, and shrinks them. It runs checks, and knows none by name.

A variation is a set of changes to a case's setup, all of which a spec can express. So a check needs no code
for the hunt, and a finding can be printed as a test. The search runs in the main process, where a crash
cannot take it down, and sends each variation to a worker. There `judging.py` takes over, with
`costs.py` and `refusals.py`. Only those three import torch.
"""
