"""espeak-ng, at arm's length: it has global state, can crash, and is under the GPL.

`helper`, `library` and `modes` run in helper processes, and import only the standard library and
each other. The other modules run in the caller's process, which never loads espeak-ng.
"""
