"""From a file or a frame to a header and batches of cells."""
