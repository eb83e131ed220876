//! One client, as opensrv-mysql presents it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use opensrv_mysql::{
    AsyncMysqlIntermediary, AsyncMysqlShim, Column, ColumnFlags, ColumnType, InitWriter, OkResponse, ParamParser,
    QueryResultWriter, StatementMetaWriter,
};
use tokio::io::BufWriter;
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::time::timeout;

use crate::expression::VERSION;
use crate::guard::{self, MAX_PACKET_BYTES};
use crate::refusal::Refusal;
use crate::server::Source;
use crate::statement;
use crate::value::{Kind, Rows, Value};

/// A client that has stopped reading must not keep its result and its place for ever.
const RESULT_TIMEOUT: Duration = Duration::from_secs(60);

type Writer = BufWriter<OwnedWriteHalf>;

struct Session(Arc<Source>);

pub(crate) async fn serve(socket: TcpStream, source: Arc<Source>) {
    let (from_client, to_client) = socket.into_split();
    let (reader, feed) = guard::guard(from_client);
    let session = AsyncMysqlIntermediary::run_on(Session(source), reader, BufWriter::new(to_client));
    tokio::pin!(session);
    // An error from either says only that this client has gone or is not one. What it had sent is still answered.
    tokio::select! {
        _ = &mut session => {}
        _ = feed => drop(timeout(RESULT_TIMEOUT, session).await),
    }
}

#[async_trait]
impl AsyncMysqlShim<Writer> for Session {
    type Error = io::Error;

    fn version(&self) -> String {
        VERSION.to_owned()
    }

    /// The one plugin that every current client has. Any password passes.
    fn default_auth_plugin(&self) -> &str {
        "caching_sha2_password"
    }

    /// Naming none keeps the login to the one packet that the guard expects.
    async fn auth_plugin_for_username(&self, _: &[u8]) -> &str {
        ""
    }

    async fn on_init<'a>(&'a mut self, _: &'a str, reply: InitWriter<'a, Writer>) -> io::Result<()> {
        reply.ok().await
    }

    async fn on_query<'a>(&'a mut self, sql: &'a str, reply: QueryResultWriter<'a, Writer>) -> io::Result<()> {
        let answer = match sql {
            guard::TOO_LONG => Err(Refusal::TooLarge(MAX_PACKET_BYTES, "bytes")),
            guard::UNKNOWN_COMMAND => Err(Refusal::unsupported("this command")),
            _ => statement::answer(sql, &*self.0),
        };
        let Rows { columns, rows } = match answer {
            Ok(Some(rows)) => rows,
            Ok(None) => return reply.completed(OkResponse::default()).await,
            Err(refusal) => return reply.error(refusal.kind(), refusal.to_string().as_bytes()).await,
        };
        let columns: Vec<_> = columns.into_iter().map(column).collect();
        let writing = async {
            let mut writer = reply.start(&columns).await?;
            for row in rows {
                let texts: Vec<_> = row.iter().map(Value::text).collect();
                writer.write_row(texts.iter().map(Option::as_deref).collect::<Vec<_>>()).await?;
            }
            writer.finish().await
        };
        timeout(RESULT_TIMEOUT, writing).await?
    }

    async fn on_prepare<'a>(&'a mut self, _: &'a str, reply: StatementMetaWriter<'a, Writer>) -> io::Result<()> {
        let refusal = Refusal::unsupported("prepared statements");
        reply.error(refusal.kind(), refusal.to_string().as_bytes()).await
    }

    async fn on_execute<'a>(
        &'a mut self,
        _: u32,
        _: ParamParser<'a>,
        _: QueryResultWriter<'a, Writer>,
    ) -> io::Result<()> {
        Err(io::Error::other("nothing can have been prepared"))
    }

    async fn on_close<'a>(&'a mut self, _: u32) {}
}

fn column((name, kind): (String, Kind)) -> Column {
    let coltype = match kind {
        Kind::Integer => ColumnType::MYSQL_TYPE_LONGLONG,
        Kind::Real => ColumnType::MYSQL_TYPE_DOUBLE,
        Kind::Text => ColumnType::MYSQL_TYPE_VAR_STRING,
    };
    Column { table: String::new(), column: name, coltype, colflags: ColumnFlags::empty() }
}
