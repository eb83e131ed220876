//! `holdup kill`

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use holdup_proxy::stats::{FENCE_TIME, HoldRow, HoldState, MIN_FENCED_HOLD};
use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use serde::Serialize;
use tokio::time::timeout;

use crate::context::Context;
use crate::failure::Failure;
use crate::holds::{Document, Sources, StatsSource, Style};
use crate::output::{self, Status};
use crate::runtime;

const SERVER_TIMEOUT: Duration = Duration::from_secs(10);
const UNKNOWN_THREAD: u16 = 1094;

#[derive(clap::Args)]
#[command(after_help = "Point --url at MySQL itself, with an account that has PROCESS and CONNECTION_ADMIN. \
                        MySQL rolls each transaction back, and its client loses the connection.")]
pub(crate) struct Args {
    /// The tag whose open holds are to end, exactly as the report shows it
    tag: String,
    #[command(flatten)]
    sources: Sources,
    /// Only holds that are this old, and at least one second
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = humantime::parse_duration)]
    older_than: Duration,
    /// Only holds that have no statement at the server
    #[arg(long)]
    idle: bool,
    /// Only the hold on this MySQL thread
    #[arg(long, value_name = "ID")]
    thread: Option<u32>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Fate {
    Killed,
    /// It ended by itself, and its connection was left alone.
    AlreadyEnded,
    /// The server at `--url` does not show its connection.
    NotOnServer,
    /// It has a statement at the server by now, and `--idle` was given.
    Busy,
    /// The operator said no.
    Spared,
}

#[derive(Serialize)]
struct Target {
    #[serde(flatten)]
    hold: HoldRow,
    fate: Fate,
    #[serde(skip)]
    source: StatsSource,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if args.older_than < MIN_FENCED_HOLD {
        return Err(Failure::usage("--older-than must be at least 1s"));
    }
    let opts = context.server()?;
    let is_wanted = |hold: &HoldRow| {
        hold.held_seconds >= args.older_than.as_secs_f64()
            && !(args.idle && hold.state == HoldState::Busy)
            && hold.thread_id.is_some_and(|id| args.thread.is_none_or(|wanted| wanted == id))
    };
    let mut targets = Vec::new();
    for source in args.sources.resolve(context)?.iter() {
        let (own, passed_on): (Vec<_>, Vec<_>) =
            source.open_holds(&args.tag)?.into_iter().partition(|hold| hold.conn_tag == args.tag);
        if !passed_on.is_empty() {
            let mut document = Document::new(Style::Plain);
            document.hold_table(&passed_on.iter().collect::<Vec<_>>());
            output::note("These began under that tag, but now serve another and are left alone:");
            output::note(document);
        }
        let holds = own.into_iter().filter(is_wanted);
        targets.extend(holds.map(|hold| Target { hold, fate: Fate::Spared, source: source.clone() }));
    }
    if targets.is_empty() {
        let text =
            "That tag has no such hold open. If it is the root of a lock wait, KILL the chain's thread in MySQL.";
        return reply(context, "not_found", &targets, text.into());
    }
    let mut document = Document::new(Style::Plain);
    document.hold_table(&targets.iter().map(|target| &target.hold).collect::<Vec<_>>());
    output::note(document);
    if !args.yes && !is_confirmed() {
        return reply(context, "declined", &targets, "Nothing was killed.".into());
    }

    let addresses = (opts.ip_or_hostname(), opts.tcp_port()).to_socket_addrs().map(Vec::from_iter).unwrap_or_default();
    runtime::one_thread(async {
        let mut server = Server { connection: within_time(Conn::new(opts)).await?, addresses };
        for (done, target) in targets.iter_mut().enumerate() {
            let failed = |failure| Failure::failed(format!("stopped after {done} of the holds: {failure}"));
            target.fate = server.kill(&target.hold, &target.source, args.idle).await.map_err(failed)?;
        }
        within_time(server.connection.disconnect()).await
    })?;

    let count = |fate| targets.iter().filter(|target| target.fate == fate).count();
    let mut text = format!("Killed {}; {} had ended already.", count(Fate::Killed), count(Fate::AlreadyEnded));
    let missed = count(Fate::NotOnServer);
    if missed > 0 {
        text += &format!(" {missed} are still open: --url is not their server, or its account lacks PROCESS.");
    }
    let busy = count(Fate::Busy);
    if busy > 0 {
        text += &format!(" {busy} are no longer idle, and were left alone.");
    }
    let outcome = match (missed, busy) {
        (1.., _) => "not_on_server",
        (0, 1..) => "busy",
        (0, 0) => "ok",
    };
    reply(context, outcome, &targets, text)
}

fn reply(context: &Context, outcome: &str, holds: &[Target], text: String) -> Result<Status, Failure> {
    let json = serde_json::json!({ "outcome": outcome, "holds": holds });
    context.output.reply(Status::refused_if(outcome != "ok"), json, text)
}

fn is_confirmed() -> bool {
    output::note("\nKill these, and roll their transactions back? [y/N]");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && ["y", "yes"].contains(&&*answer.trim().to_lowercase())
}

async fn within_time<T>(work: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Failure> {
    let result = timeout(SERVER_TIMEOUT, work).await.map_err(|_| Failure::failed("MySQL did not answer in time"))?;
    result.map_err(Failure::failed)
}

struct Server {
    connection: Conn,
    addresses: Vec<SocketAddr>,
}

impl Server {
    async fn kill(&mut self, hold: &HoldRow, proxy: &StatsSource, only_idle: bool) -> Result<Fate, Failure> {
        let Some(thread) = hold.thread_id else { return Ok(Fate::NotOnServer) };
        let is_here = self.has_connection(thread, hold).await?;
        // The hold may have ended since it was shown. If it has not, the fence keeps other callers off its connection.
        let asked = Instant::now();
        if !proxy.fence(hold.id(), only_idle)? {
            let is_open = only_idle && proxy.open_holds(&hold.conn_tag)?.iter().any(|open| open.id() == hold.id());
            return Ok(if is_open { Fate::Busy } else { Fate::AlreadyEnded });
        }
        if !is_here {
            return Ok(Fate::NotOnServer);
        }
        if asked.elapsed() > FENCE_TIME / 2 {
            return Err(Failure::failed("the proxy answered too slowly for a KILL to be safe; try again"));
        }
        within_time(async {
            match self.connection.query_drop(format!("KILL {thread}")).await {
                Err(mysql_async::Error::Server(error)) if error.code == UNKNOWN_THREAD => Ok(Fate::AlreadyEnded),
                result => result.map(|()| Fate::Killed),
            }
        })
        .await
    }

    /// On another server the same id is somebody else's. NAT can change the port, so the server's address serves too.
    async fn has_connection(&mut self, thread: u32, hold: &HoldRow) -> Result<bool, Failure> {
        let sql = format!("SELECT USER, HOST FROM information_schema.PROCESSLIST WHERE ID = {thread}");
        let row: Option<(String, String)> = within_time(self.connection.query_first(sql)).await?;
        let is_same_server =
            hold.backend.is_some_and(|backend| !backend.ip().is_loopback() && self.addresses.contains(&backend));
        Ok(row.is_some_and(|(user, host)| {
            let is_same_port = hold.local_port.is_some_and(|port| host.ends_with(&format!(":{port}")));
            hold.user.as_ref() == Some(&user) && (is_same_port || is_same_server)
        }))
    }
}
