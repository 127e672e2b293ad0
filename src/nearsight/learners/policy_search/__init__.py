"""Direct search on a policy's parameters.

`evolution` searches any vector of numbers for the best noisy score. `weights` says how to vary and
to score the weights of a linear policy. `tasks.polishing` joins the two for `polish=True`.
"""
