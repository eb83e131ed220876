//! Session mode: each client has a backend connection of its own, and bytes are relayed as they came.

mod checkers;
mod login;
mod relay;

use std::net::IpAddr;

pub(crate) use checkers::Checkers;
use holdup_wire::{Conversation, code};

use self::login::ConnPair;
use self::relay::{Relay, Stop};
use crate::auth::greeting::farewell;
use crate::cold_path::cold_path;
use crate::fault::Fault;
use crate::net::Link;
use crate::server::Client;

pub(crate) async fn serve(link: Link, host: IpAddr, client: &mut Client) -> Result<(), Fault> {
    let Some(mut pair) = cold_path(|| ConnPair::log_in(link, host, client)).await? else { return Ok(()) };
    loop {
        let tag_keys = client.settings.tag_keys.clone();
        let conversation = Conversation::new(pair.capabilities, pair.dialect, pair.status, tag_keys);
        match Relay::new(&mut pair.client, &mut pair.backend, &pair.server, conversation, client).run().await? {
            Stop::Closed => return Ok(()),
            Stop::Draining => {
                return cold_path(|| pair.backend.write_command(&[code::QUIT])).await.map_err(Fault::backend);
            }
            Stop::IdleInTransaction(limit) => {
                // MySQL rolls back as the connection ends. The client reads the error as its next command's answer.
                let _ = cold_path(|| pair.backend.write_command(&[code::QUIT])).await;
                let fault = Fault::IdleInTransaction(limit);
                pair.client.sequence = 1;
                if let Some(error) = fault.parting_error(false) {
                    cold_path(|| farewell(&mut pair.client, error)).await;
                }
                return Err(fault);
            }
            Stop::ChangeUser => cold_path(|| pair.change_user(client)).await?,
        }
    }
}
