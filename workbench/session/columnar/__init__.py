"""Folds a finished recording's frequent events as columns, with the result that `State.apply` gives them one by one.

polars groups the samples and finds the stretches in which nothing that matters changes. The state's own methods then
take a group or a stretch at a time. Rates are summed in Python and in order, so that even the last bit agrees.
"""
