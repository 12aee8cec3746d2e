"""Jobs to events: device slots, workers, rank groups and timeouts. Only `worker/` imports torch."""
