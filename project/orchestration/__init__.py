"""Dagster runs, the schedule, the sensor, the instance and the cluster."""
