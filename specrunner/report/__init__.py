"""Events in, reports out. Each report is a subscriber that knows no other.

Nothing is imported here, so that a command pays only for the reports that it writes.
"""
