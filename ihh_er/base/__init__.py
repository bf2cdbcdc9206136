"""What every layer uses: errors, limits, spellings, arrays and atomic files."""
