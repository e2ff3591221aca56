"""What the devices and the installed software can do."""
