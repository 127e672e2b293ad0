"""Models from tables, workbooks and files of arrays."""
