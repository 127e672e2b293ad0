"""The search over planning discounts, its verdict and its journal."""
