"""Traces and decomposes a model's equal layers once, since that is most of an export's time.

Every layer's Python still runs. `tracing` notes the torch calls of the first, and answers those of
a later one from that tape for as long as they are the same. A layer that matches to the end
becomes one op, in place of which `splicing` puts a copy of the first one's decomposed nodes.
"""
