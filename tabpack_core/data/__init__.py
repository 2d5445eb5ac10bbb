"""From a user's table to the arrays that members read."""
