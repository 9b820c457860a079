"""The command-line interfaces."""
