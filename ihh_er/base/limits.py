"""Sizes past which input is refused before anything is allocated for it."""

MAX_FILE_COLUMNS = 10_000
MAX_COUNTED_ROWS = 200_000_000  # that a table of counts stands for
MAX_NODES = 2_000
MAX_LABELS = 30_000  # of one column, whose codes are int16
MAX_PARENTS = 30  # of one column
MAX_TABLE_CELLS = 10_000_000  # of all of a network's tables together
MAX_FILLED_CELLS = 250_000  # of the tables that have blanks to fill
MAX_QUESTION_CELLS = 50_000_000  # of the largest table that elimination builds
MAX_ANSWER_ROWS = 1_000_000
MAX_INTERVAL_ROWS = 50_000  # of an answer with intervals
MAX_SAMPLED_ANSWER_ROWS = 2_000  # of an answer that comes from samples
MAX_PROPOSALS = 20_000_000  # of one call of the rejection sampler
MAX_SAMPLED_CELLS = 1_000_000_000  # of one call; the command writes any number of rows
MAX_SAMPLING_ORDERS = 100_000
MAX_LEARNED_COLUMNS = 250
MAX_STAND_IN_COLUMNS = 1_000  # of one table
MAX_RELEASE_CELLS = 1_000_000  # of all the tables that a private release measures
MAX_MAGNITUDE = 1e100  # of a value, so that sums of squares stay finite
MIN_MAGNITUDE = 1e-90  # of a column's typical value, so that its variance stays above 0
MAX_JSON_BYTES = 250_000_000  # of a model file, once any .gz is undone
MAX_BIF_BYTES = 50_000_000  # the same for BIF and XMLBIF, which take far more memory to parse
MAX_PACKED_NUMBERS = 40_000_000  # of all the packed arrays in a model file
