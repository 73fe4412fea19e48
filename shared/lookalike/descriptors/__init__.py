"""Descriptors: functions from a decoded image to the features that are stored and searched."""
