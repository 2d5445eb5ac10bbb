"""Shapley values of the user's columns, against an encoder's made-up background rows."""
