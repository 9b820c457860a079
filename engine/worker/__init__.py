"""The engine as a persistent child process of the add-on: `python -m engine.worker DIRECTORY`.

Each call has a subdirectory of DIRECTORY. The client saves `request.npz` there and writes a line
of JSON to standard input: {"call": subdirectory name, "job": name, "options": {...}}, or later
{"cancel": subdirectory name}. The worker appends lines of JSON to the call's `replies`: any number
of {"stage", "fraction"}, then {"error"}, or {"options"} once `result.npz` is saved. Replies go to
a file because Blender has no portable way to read a pipe without blocking or a thread.

The worker removes a cancelled call's subdirectory. When standard input closes, it removes
DIRECTORY and exits, so no file remains even if Blender crashes. If it cannot write a reply or a
result, it exits with status 74.
"""
