"""The client of the engine process: its interpreter, its lifecycle and its job protocol."""
