"""The context stack. Some contexts change values (condition, fix, prefix); the others only watch."""
