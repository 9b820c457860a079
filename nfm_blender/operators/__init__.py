"""The `bpy.ops.nfm` operators, and the job runner that they share."""
