"""The data that the add-on stores in a .blend. Property names are part of the file format."""
