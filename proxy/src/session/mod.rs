//! Session mode: each client has a backend connection of its own, and bytes are relayed as they came.

mod login;
mod relay;

use holdup_wire::{Conversation, code};

use self::login::Legs;
use self::relay::{Relay, Stop};
use crate::clients::Client;
use crate::detour::detour;
use crate::fault::Fault;
use crate::net::Link;

pub(crate) async fn serve(link: Link, client: &mut Client) -> Result<(), Fault> {
    let Some(mut legs) = detour(|| Legs::log_in(link, client)).await? else { return Ok(()) };
    loop {
        let tag_keys = client.settings.tag_keys.clone();
        let conversation = Conversation::new(legs.capabilities, legs.dialect, legs.status, tag_keys);
        match Relay::new(&mut legs.client, &mut legs.backend, conversation, client).run().await? {
            Stop::Closed => return Ok(()),
            Stop::Draining => {
                return detour(|| legs.backend.write_command(&[code::QUIT])).await.map_err(Fault::backend);
            }
            Stop::ChangeUser => detour(|| legs.change_user(client)).await?,
        }
    }
}
