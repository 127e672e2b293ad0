"""Tetris, the paper's experiment.

`rules` and `readable_features` say what the game is. `kernel` plays it fast, from the vector
code that `steps` gathers out of `boards`, `features`, `merits` and `skyline`.
"""
