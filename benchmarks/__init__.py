"""Speed, memory and grouping benchmarks. They need Linux and a checkout."""
