"""The feedback service: learns a concept from labeled images."""
