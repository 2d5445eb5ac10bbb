"""One fit: its rows, its loop, and when it stops."""
