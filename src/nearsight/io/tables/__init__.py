"""From files and frames to typed columns.

`sources` opens a `Table` without reading its rows, `columns` finds the role of each column, and
`cells` loads the columns that a reader asks for. `unused` asks about the others.
"""
