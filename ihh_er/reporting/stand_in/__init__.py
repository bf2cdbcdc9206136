"""The report of a stand-in for an export."""
