"""The only place with policy: from candidates to a choice to a bound launcher."""
