"""Reading users' files, and formatting tables for output."""
