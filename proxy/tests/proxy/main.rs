//! The proxy in front of a real MySQL server.
#![cfg(test)]

mod bad_input;
mod client;
mod cluster;
mod findings;
mod health;
mod holds;
mod incident;
mod locks;
mod login;
mod operation;
mod pool;
mod replay;
mod rig;
mod transparency;
