"""Side-by-side speed measurements. docs/performance.md has their methods and results."""
