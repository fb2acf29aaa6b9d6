"""Reading a server's errors: whether a reply is one, and whether the write can have taken effect.

`disguised` recognises a failure that was sent as a success. `meaning` tells a refusal from a doubt. The other modules
hold the rules that those two apply.
"""
