"""The command line. Import anything heavy inside the command, so that `--help` stays quick."""

import gc

# Imports and stitching make many objects and little garbage, and searching for it takes a tenth of the time.
gc.set_threshold(50_000, 20, 100)
