"""The benchmark's driver: it builds, starts and measures the contenders, and writes the report."""
