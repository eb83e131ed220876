//! Simulated shoppers for the holdup demo, check and benchmark.
