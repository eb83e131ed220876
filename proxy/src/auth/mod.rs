//! Greetings, passwords and certificates, for both modes.

pub(crate) mod certificates;
pub(crate) mod greeting;
pub(crate) mod passwords;
