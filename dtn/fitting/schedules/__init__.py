"""What each sweep is, and when the fit ends. Choices follow from counts and fits, never from a clock."""
