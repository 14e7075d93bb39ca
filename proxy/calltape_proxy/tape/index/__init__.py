"""An index of the calls, so that a search or a total covers the whole tape without reading it.

The calls are divided into blocks of consecutive ids. A block keeps the distinct strings and words of its calls, and
counts for each tool and outcome. A search reads only the blocks that could match. Calls after the last block, and
blocks that are out of date, are read directly, so a search is right however far behind the index is.

A reader builds it. Recording never touches it, and `scrub` and `prune` remove what they outdate.
"""
