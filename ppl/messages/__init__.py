"""How errors and warnings are worded, and the line of the user's code that they point to."""
