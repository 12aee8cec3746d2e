"""The release number, apart from the package so that the build can read it."""

__version__ = "0.1.0"
