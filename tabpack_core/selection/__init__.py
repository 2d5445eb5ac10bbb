"""From candidates' predictions to their weights in the ensemble."""
