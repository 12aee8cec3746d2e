"""The code that runs inside a fork server's children, with torch."""
