"""The bodies and creatures that the corpus is made from. Only exporting them needs Blender."""
