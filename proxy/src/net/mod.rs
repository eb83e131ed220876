//! Sockets, their buffers and their timers.

mod alarm;
mod inbox;
mod link;
mod stream;

pub(crate) use alarm::Alarm;
pub(crate) use link::{Link, LinkError};
pub(crate) use stream::tune;
