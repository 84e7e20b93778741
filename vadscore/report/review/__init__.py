"""The review page: ranked events, a player above the score curve, and marks that become labels.

`page.write_report` is the entry point.
"""

SHARED_SCRIPTS = ("utilities", "clock", "keyboard", "overlay", "virtual_list")
"""The scripts in this directory that the served application also uses, in dependency order."""
