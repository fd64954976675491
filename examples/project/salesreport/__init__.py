"""Adds up orders by region."""
