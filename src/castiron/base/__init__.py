"""What every layer shares: errors, dtypes, limits, signatures and the calling convention."""
