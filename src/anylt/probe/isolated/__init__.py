"""Programs that `isolation.run_isolated` runs. Nothing imports them: each may abort its process."""
