"""The search for a site's best policy: `trials` replay candidates, and `search` picks one."""
