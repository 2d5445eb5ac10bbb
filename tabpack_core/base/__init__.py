"""Plain types and rules that every stage shares. Nothing here imports torch."""
