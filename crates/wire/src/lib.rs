//! The MySQL protocol and SQL scanning as plain state machines.
