"""One suite, through the public API, for every array library, device and backend that is present."""
