"""Tables and pages of computed values."""
