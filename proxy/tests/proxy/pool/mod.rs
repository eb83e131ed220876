//! What only transaction mode does.

mod carrying;
mod catalogue;
mod diagnostics;
mod differential;
mod failures;
mod globals;
mod hidden;
mod ids;
mod kill;
mod login;
mod pins;
mod queue;
mod statements;
mod stragglers;
mod unseen;

pub(crate) use self::unseen::plain_account;
use crate::client::Client;
use crate::rig::Rig;

/// A client that holds a connection until it commits.
fn holder(rig: &Rig, tag: &str) -> Client {
    let mut client = rig.connect();
    client.run("BEGIN");
    client.run(format!("/* conn_tag:{tag} */ DO 1"));
    client
}

pub(crate) fn pins(rig: &Rig) -> u64 {
    rig.proxy.stats().tags.iter().flat_map(|tag| tag.pins.values()).sum()
}
