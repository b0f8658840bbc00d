"""The fused strategy pools small windows in one pass, with no scratch, so that the input streams in evenly.

    input rows   a a a a a a a a a        1. The rows under an output row are combined, a vector at a time.
                 b b b b b b b b b           That needs no shuffles (`bands`).
                 c c c c c c c c c
    in registers v v v v v v v v v        2. Those vectors are shifted against each other, and combined along the
    output       o   o   o   o               row (`kernel`).

Few channels put the row in the lanes. Many put the channels there, and then step 2 needs no shuffles either.
"""
