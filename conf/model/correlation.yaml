# Signs from how two users' ratings agree. It has no factors.
name: correlation
