"""The differentially private release."""
