//! Connections between uses. The server would drop them within seconds, as it does a frozen process's, so they are pinged.

use std::sync::Weak;
use std::time::{Duration, Instant};

use mysql_async::prelude::Queryable;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Database;
use super::connection::{Connection, SILENCE, Timeouts};

const UNUSED_LIMIT: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
const PING_AFTER: Duration = Duration::from_secs(2);
/// A connection that has missed its pings, as when the runtime was not running, may be closed at any moment.
const USABLE_FOR: Duration = SILENCE.duration().saturating_sub(Duration::from_secs(1));

#[derive(Debug, Default)]
pub(super) struct Idle {
    /// With the end of each one's last use, oldest first.
    connections: Vec<(Connection, Instant)>,
    /// Runs only while there are connections.
    pinger: Option<JoinHandle<()>>,
}

impl Idle {
    /// Prefers one that needs no setting up, and then the latest used, so that spare ones grow old.
    pub(super) fn take(&mut self, timeouts: Timeouts) -> Option<Connection> {
        let now = Instant::now();
        self.connections.retain(|(connection, _)| now - connection.last_sent < USABLE_FOR);
        let set_up = self.connections.iter().rposition(|(connection, _)| connection.timeouts == Some(timeouts));
        let index = set_up.or(self.connections.len().checked_sub(1))?;
        Some(self.connections.remove(index).0)
    }

    pub(super) fn put(&mut self, connection: Connection, database: &Weak<Database>) {
        self.connections.push((connection, Instant::now()));
        if self.pinger.as_ref().is_none_or(JoinHandle::is_finished) {
            self.pinger = Handle::try_current().ok().map(|runtime| runtime.spawn(keep_alive(Weak::clone(database))));
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Connection> {
        self.connections.drain(..).map(|(connection, _)| connection).collect()
    }

    fn take_due(&mut self) -> Option<(Connection, Instant)> {
        let index = self.connections.iter().position(|(connection, _)| connection.last_sent.elapsed() >= PING_AFTER)?;
        Some(self.connections.remove(index))
    }

    fn put_back(&mut self, connection: Connection, used: Instant) {
        let index = self.connections.partition_point(|(_, other)| *other <= used);
        self.connections.insert(index, (connection, used));
    }
}

async fn keep_alive(database: Weak<Database>) {
    loop {
        sleep(TICK).await;
        let Some(database) = database.upgrade() else { return };
        while ping_next(&database).await.is_some() {}
        let mut idle = database.idle.lock();
        if idle.connections.is_empty() {
            idle.pinger = None;
            return;
        }
    }
}

async fn ping_next(database: &Database) -> Option<()> {
    // Without a place in the limit, someone could open another connection while this one is off the list.
    let _permit = database.spare_permit()?;
    let (mut connection, used) = database.idle.lock().take_due()?;
    connection.last_sent = Instant::now();
    if used.elapsed() < UNUSED_LIMIT && matches!(timeout(PING_AFTER, connection.conn.ping()).await, Ok(Ok(()))) {
        database.idle.lock().put_back(connection, used);
    } else {
        connection.close().await;
    }
    Some(())
}
