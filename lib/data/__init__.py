"""Sources, catalogs, splits and views. This package receives arrays and callables, never runs."""
