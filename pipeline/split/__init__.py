"""Which tiles belong together, and which subset each group goes to."""
