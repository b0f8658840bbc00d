"""The unfolded strategy, for few positions and weights that are not kept: packing those would outweigh the work.

The weights are read where they lie, as a matrix with a row for each filter. It is the small image that is rearranged:
each window is *unfolded* into a row of *columns*, in the order in which a filter lies in memory. This is im2col.

    forward              features = unfold(image) @ weights.T
    transposed              image = fold(features @ weights)
    weights' gradient     weights = features.T @ unfold(image)
"""
