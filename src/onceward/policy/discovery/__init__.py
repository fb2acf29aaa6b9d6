"""Lookups that nobody wrote: finding a write in doubt through the server's own read tools.

`candidates` chooses the read tools from the server's listing. `arguments` and `periods` fill one in from the write, and
`paging` follows its pages. `documents`, `formats` and `prose` turn each page into `items`. `matching` compares an item
with the write's `values`, and `ages` says whether it was made after the send, if need be from its `details`. `search`
puts these together, and `verdict` says what they prove. A `baseline` from before the send stands in for missing times,
and `freshness` allows for a server's cache.
"""
