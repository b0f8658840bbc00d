"""Whole networks, with no framework in them.

A front end cuts a model into parts (`partition`), and for each size of input builds a part's graph from the functions
in `arithmetic`, `movement` and `windows`. Those already fold what needs no knowledge of the rest. `fusion` then joins
nodes, and `lowering` places every array and gives one program. `network` runs the parts in turn.
"""
