"""Counting a log, and scoring policies on the parts of it that were held out.

`markov` checks a log, `counts` makes a model of it, and `pessimism` penalises its rare pairs.
`cross_validation` scores a policy on the folds of `held_out`, through `held_out_models`.
"""
