"""Under heavy load, a second process does most of the work of recording, on another core.

It redacts the replies in which a survey found nothing to learn and no copy of a known value, so it needs none of those
values. It also makes their notes and chains the batch's messages. It never opens the tape: the proxy inserts the rows
that it returns, and does the work itself if none come.
"""
