"""Process resources: threads, memory, locks, seeds and the task cache."""
