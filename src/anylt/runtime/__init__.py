"""The GPU runtimes, bound through ctypes. Importing one touches no driver."""
