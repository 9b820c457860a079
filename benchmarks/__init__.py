"""Time, memory and accuracy of every feature. See docs/speed.md."""
