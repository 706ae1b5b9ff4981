"""Pictures of assignments. They are Matplotlib figures made without pyplot, so they need no display."""
