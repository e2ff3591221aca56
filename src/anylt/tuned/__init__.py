"""What tuning has found: entries, the files that hold them, and the lookup that planning makes."""
