"""What all GLMs share."""
