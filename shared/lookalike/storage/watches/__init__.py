"""The storage of watches: definitions, tasks, matches and concepts."""
