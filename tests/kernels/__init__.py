"""Our generated kernels: their schedules, their compiled code and their launches."""
