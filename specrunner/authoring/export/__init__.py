"""Cases as a script that needs only torch, numpy and the op.

A case is written as a few lines of plain torch where that gives the verdict of the real check, which is tried
before the script is handed out. Otherwise the script carries the source of the real check.
"""
