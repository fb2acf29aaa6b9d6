"""Reading a server's errors: whether a reply is one, and whether the write can have taken effect.

`disguised` recognises a failure that was sent as a success. `meaning` tells a refusal from a doubt. `protocol`
recognises the errors that come before any tool runs. The other modules hold the rules that those three apply.
"""
