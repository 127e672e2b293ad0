"""Direct search on a policy's parameters.

`evolution` searches any vector of numbers for the best noisy score. `weights` says how to vary and
to score a policy's weights, and `tasks.polishing` joins the two for `polish=True`. `rules` uses
both to tune a rule of the user's own.
"""
