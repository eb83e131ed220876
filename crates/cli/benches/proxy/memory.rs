//! The proxy's resident memory under many clients and under a large result.

use std::time::Duration;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;

use crate::Result;
use crate::load::{POINT, options};
use crate::peer::Peer;

/// In bytes. Each client has run a query.
pub(crate) async fn per_idle_client(peer: &Peer, count: usize, tls: bool) -> Result<f64> {
    let visit = async || {
        let mut connection = Conn::new(options(&peer.database, tls)).await?;
        connection.query_drop(POINT).await.map(|()| connection)
    };
    visit().await?.disconnect().await?;
    let (before, mut clients) = (peer.memory()?, Vec::new());
    for _ in 0..count {
        clients.push(visit().await?);
    }
    let growth = peer.memory()?.saturating_sub(before);
    for client in clients {
        client.disconnect().await?;
    }
    Ok(growth as f64 / count as f64)
}

/// The most that memory grew, in bytes.
pub(crate) async fn growth_while_streaming(peer: &Peer) -> Result<u64> {
    let mut connection = Conn::new(options(&peer.database, false)).await?;
    connection.query_drop(POINT).await?;
    let before = peer.memory()?;
    let (mut rows, mut peak) = (connection.query_iter("SELECT REPEAT('x', 1000000) FROM t").await?, before);
    for row in 0..1000 {
        rows.next().await?.ok_or("the result was cut short")?;
        // In each long pause the server could send all the rest.
        tokio::time::sleep(Duration::from_millis(if row % 250 == 0 { 3000 } else { 2 })).await;
        peak = peak.max(peer.memory()?);
    }
    Ok(peak - before)
}
