//! Session mode: each client has a backend connection of its own, and bytes are relayed as they came.

mod checkers;
mod login;
mod relay;

use std::net::IpAddr;

pub(crate) use checkers::Checkers;
use holdup_wire::{Conversation, code};

use self::login::Legs;
use self::relay::{Relay, Stop};
use crate::clients::Client;
use crate::detour::detour;
use crate::fault::Fault;
use crate::greeter::farewell;
use crate::net::Link;

pub(crate) async fn serve(link: Link, host: IpAddr, client: &mut Client) -> Result<(), Fault> {
    let Some(mut legs) = detour(|| Legs::log_in(link, host, client)).await? else { return Ok(()) };
    loop {
        let tag_keys = client.settings.tag_keys.clone();
        let conversation = Conversation::new(legs.capabilities, legs.dialect, legs.status, tag_keys);
        match Relay::new(&mut legs.client, &mut legs.backend, conversation, client).run().await? {
            Stop::Closed => return Ok(()),
            Stop::Draining => {
                return detour(|| legs.backend.write_command(&[code::QUIT])).await.map_err(Fault::backend);
            }
            Stop::IdleInTransaction(limit) => {
                // MySQL rolls back as the connection ends. The client reads the error as its next command's answer.
                let _ = detour(|| legs.backend.write_command(&[code::QUIT])).await;
                let fault = Fault::IdleInTransaction(limit);
                legs.client.sequence = 1;
                if let Some(error) = fault.parting_error(false) {
                    detour(|| farewell(&mut legs.client, error)).await;
                }
                return Err(fault);
            }
            Stop::ChangeUser => detour(|| legs.change_user(client)).await?,
        }
    }
}
