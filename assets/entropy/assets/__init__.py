"""The study's asset functions, in the order of the method: inputs, training, readouts and tables."""
