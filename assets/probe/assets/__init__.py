"""The probe study's asset functions: `training` fits and validates a probe, and `scoring` applies it."""
