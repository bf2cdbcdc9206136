"""Model files: JSON, BIF and XMLBIF."""
