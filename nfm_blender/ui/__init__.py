"""The sidebar panel, the viewport overlay and the preferences."""
