//! The service against a real MySQL, over real sockets.
#![allow(clippy::unwrap_used, clippy::panic)]

mod guards;
mod load;
mod operations;
mod rig;
mod stockroom;
