"""Figures computed from the store: one call in detail, bills, comparisons, exports."""
