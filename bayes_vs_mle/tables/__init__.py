"""Read a user's table, dropping no row and guessing at no number."""

from bayes_vs_mle.tables.table import Table, TableLike, read_table

__all__ = ["Table", "TableLike", "read_table"]
