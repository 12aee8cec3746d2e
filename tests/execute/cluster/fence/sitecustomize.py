"""Keeps a process to loopback, and out of the folder that FENCED_OFF names, as another machine would be."""

import os
import socket
import sys

FOLDER = os.environ.get("FENCED_OFF")


def fence(event, arguments):
    if event in ("socket.connect", "socket.bind") and arguments[0].family != socket.AF_UNIX:
        if arguments[1][0] != "127.0.0.1":
            with open(os.environ["FENCE_LOG"], "a") as log:  # noqa: PTH123
                print(event, arguments[1], sys.argv, file=log)
            raise PermissionError(f"{arguments[1]} is not loopback")
    elif FOLDER and event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(FOLDER):
        raise FileNotFoundError(arguments[0])


sys.addaudithook(fence)
