"""The asset functions of the profiling study, by stage."""
