"""What is built, and for which machine: targets, schedules, manifests and the kernel cache."""
