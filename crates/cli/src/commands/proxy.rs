//! `holdup proxy`

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use holdup_proxy::{BackendAddress, BackendVerify, Config, Network, Proxy, StartError};
use holdup_stats_sql::StatsPort;
use serde_json::json;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where applications connect [default: 127.0.0.1:6033]
    #[arg(long, env = "HOLDUP_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// The MySQL server [default: 127.0.0.1:3306]
    #[arg(long, env = "HOLDUP_BACKEND", value_name = "HOST:PORT", hide_env_values = true)]
    backend: Option<BackendAddress>,
    /// Its replicas, which need a `[monitor]` in the config file
    #[arg(long, env = "HOLDUP_REPLICAS", value_name = "HOST:PORT", value_delimiter = ',', hide_env_values = true)]
    replicas: Option<Vec<BackendAddress>>,
    /// The authorities to trust for the backend's certificate, such as MySQL's ca.pem [default: the system's]
    #[arg(long, env = "HOLDUP_BACKEND_CA", value_name = "FILE")]
    backend_ca: Option<PathBuf>,
    /// What to check of that certificate [default: identity, or none on loopback]
    #[arg(long, env = "HOLDUP_BACKEND_VERIFY", value_name = "WHAT")]
    backend_verify: Option<Verify>,
    /// Where the live page and the metrics are served [default: 127.0.0.1:9033]
    #[arg(long, env = "HOLDUP_HTTP", value_name = "ADDRESS")]
    http: Option<SocketAddr>,
    /// Where the mysql shell can query the figures, on loopback [default: nowhere]
    #[arg(long, env = "HOLDUP_STATS_SQL", value_name = "ADDRESS")]
    stats_sql: Option<SocketAddr>,
    /// Networks that clients may come from, besides loopback
    #[arg(long, env = "HOLDUP_ALLOW", value_name = "NETWORK", value_delimiter = ',')]
    allow: Option<Vec<Network>>,
    /// Threads that relay traffic [default: one per core, up to 8]
    #[arg(long, env = "HOLDUP_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Check the settings and the files that they name, then exit. It opens no socket
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Verify {
    /// A trusted authority issued it, for the backend's name
    Identity,
    /// An authority in --backend-ca issued it. MySQL's own certificates name no host
    Ca,
    /// Nothing
    None,
}

impl From<Verify> for BackendVerify {
    fn from(verify: Verify) -> Self {
        match verify {
            Verify::Identity => Self::Identity,
            Verify::Ca => Self::Ca,
            Verify::None => Self::None,
        }
    }
}

impl Args {
    fn over(&self, file: &crate::config::Config) -> Result<Config, Failure> {
        let file: Config = file.rest()?;
        Ok(Config {
            listen: self.listen.unwrap_or(file.listen),
            backend: self.backend.clone().unwrap_or(file.backend),
            replicas: self.replicas.clone().unwrap_or(file.replicas),
            backend_ca: self.backend_ca.clone().or(file.backend_ca),
            backend_verify: self.backend_verify.map(Into::into).or(file.backend_verify),
            http: self.http.unwrap_or(file.http),
            allow: self.allow.clone().unwrap_or(file.allow),
            threads: self.threads.or(file.threads),
            ..file
        })
    }
}

pub(crate) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let config = args.over(&context.config)?;
    if args.check {
        Proxy::check(config).map_err(Failure::usage)?;
        args.stats_sql.map(StatsPort::check).transpose().map_err(stats_port_failure)?;
        return context.output.ok(json!({}), "The settings are valid.");
    }
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).init();
    // Each client takes two descriptors, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    crate::runtime::one_thread(serve(&args, config, context))
}

async fn serve(args: &Args, config: Config, context: &Context) -> Result<Status, Failure> {
    let listen_for = |kind| signal(kind).map_err(Failure::failed);
    let mut hangup = listen_for(SignalKind::hangup())?;
    let mut stops = [listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?];

    let backend = config.backend.clone();
    let proxy = Proxy::start(config).map_err(|error| match error {
        StartError::Config(_) => Failure::usage(error),
        _ => Failure::failed(error),
    })?;
    let (listen, http) = (proxy.address(), proxy.http_address());
    let stats_port = args.stats_sql.map(|address| open_stats_port(address, &proxy)).transpose()?;
    let stats_sql = stats_port.as_ref().map(StatsPort::address);
    let also = stats_sql.map(|address| format!("\nStatistics for the mysql shell: {address}")).unwrap_or_default();
    let announcement = format!(
        "Listening on {listen} for {backend}.\nLive page: http://{http}/\nMetrics: http://{http}/metrics{also}"
    );
    context.output.ok(json!({ "listen": listen, "http": http, "stats_sql": stats_sql }), announcement)?;
    report_if_not_ready(&proxy);

    loop {
        tokio::select! {
            _ = hangup.recv() => match reload(&proxy, args, context) {
                Ok(()) => {
                    tracing::info!("reloaded the settings");
                    report_if_not_ready(&proxy);
                }
                Err(failure) => tracing::error!("kept the old settings: {failure}"),
            },
            () = either(&mut stops) => break,
        }
    }
    tracing::info!("letting open transactions finish; a second signal stops at once");
    tokio::select! {
        cut = proxy.shut_down() => if cut > 0 {
            tracing::warn!("disconnected {cut} clients that outlasted `shutdown_timeout`");
        },
        () = either(&mut stops) => {}
    }
    Ok(Status::Done)
}

/// The proxy runs on regardless, as the backend may come up later.
fn report_if_not_ready(proxy: &Proxy) {
    let readiness = proxy.readiness();
    tokio::spawn(async { readiness.await.inspect_err(|reason| tracing::warn!("not ready: {reason}")) });
}

fn open_stats_port(address: SocketAddr, proxy: &Proxy) -> Result<StatsPort, Failure> {
    StatsPort::start(address, proxy.stats_reader()).map_err(stats_port_failure)
}

fn stats_port_failure(error: holdup_stats_sql::StartError) -> Failure {
    match error {
        holdup_stats_sql::StartError::NotLoopback(_) => Failure::usage(format!("--stats-sql: {error}")),
        _ => Failure::failed(format!("--stats-sql: {error}")),
    }
}

fn reload(proxy: &Proxy, args: &Args, context: &Context) -> Result<(), Failure> {
    proxy.reload(args.over(&context.config.read_again()?)?).map_err(Failure::usage)
}

async fn either([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}
