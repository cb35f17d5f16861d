"""Sample quality: depth, correlations, principal components, outliers and swaps."""
