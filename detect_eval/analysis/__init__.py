"""Questions answered from the matches: thresholds, errors, uncertainty and comparison."""
