"""The figure layout and style that all studies use."""
