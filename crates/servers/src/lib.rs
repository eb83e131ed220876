//! Throwaway servers for the holdup demo and tests.
