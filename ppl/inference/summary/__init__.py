"""A fit's parameters with their uncertainty, and the table that a mode prints. `reports` builds on both."""
