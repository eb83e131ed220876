use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::value_parser;
use holdup_api::{Config, Server, StartError, Token, Tokens};
use serde_json::json;
use tokio::signal::unix::Signal;

use crate::context::{Context, variable};
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::{pods, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen. An address beyond loopback needs a token
    #[arg(long, env = "HOLDUP_SERVE_LISTEN", value_name = "ADDRESS", default_value_t = Config::default().listen)]
    listen: SocketAddr,
    #[command(flatten)]
    tokens: TokenFiles,
    /// The most requests in flight for each pod; more get a 503
    #[arg(long, value_name = "N", default_value_t = Config::default().max_requests, value_parser = value_parser!(u16).range(1..))]
    max_requests: u16,
    /// The most open connections; more get a 503
    #[arg(long, value_name = "N", default_value_t = Config::default().max_connections, value_parser = value_parser!(u16).range(1..))]
    max_connections: u16,
    #[command(flatten)]
    retention: super::sweep::Retention,
    /// Leave sweeping and repairs to another process
    #[arg(long)]
    no_sweep: bool,
    /// Print the OpenAPI document, and exit
    #[arg(long)]
    openapi: bool,
}

#[derive(clap::Args)]
struct TokenFiles {
    /// A file with the bearer token that callers must send, read again on SIGHUP [default: the value of HOLDUP_TOKEN, if any]
    #[arg(long, env = "HOLDUP_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The same for a second token that opens only /metrics [default: the value of HOLDUP_METRICS_TOKEN, if any]
    #[arg(long, env = "HOLDUP_METRICS_TOKEN_FILE", value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

impl TokenFiles {
    /// The token, and the one for metrics.
    fn read(&self) -> Result<(Option<Token>, Option<Token>), Failure> {
        Ok((
            token(self.token_file.as_deref(), "--token-file", "HOLDUP_TOKEN")?,
            token(self.metrics_token_file.as_deref(), "--metrics-token-file", "HOLDUP_METRICS_TOKEN")?,
        ))
    }

    async fn reload_on(self, mut hangup: Signal, tokens: Tokens) {
        while hangup.recv().await.is_some() {
            if self.token_file.is_none() && self.metrics_token_file.is_none() {
                tracing::info!("SIGHUP changes nothing, since no token comes from a file");
                continue;
            }
            match self.read().and_then(|(token, metrics)| tokens.replace(token, metrics).map_err(Failure::usage)) {
                Ok(()) => tracing::info!("reloaded the tokens"),
                Err(failure) => tracing::error!("kept the old tokens: {failure}"),
            }
        }
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if args.openapi {
        return output::print(format_args!("{:#}", holdup_api::openapi())).map(|()| Status::Done);
    }
    let Args { listen, max_requests, max_connections, .. } = args;
    let sweep = (!args.no_sweep).then(|| args.retention.options());
    let (token, metrics_token) = args.tokens.read()?;
    let config = Config { listen, token, metrics_token, max_requests, max_connections, sweep };
    let pods = pods::open(context)?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).init();

    runtime::all_cores(async {
        let (stop, hangup) = runtime::daemon_signals()?;
        let server = Server::bind(config, pods.clone()).await.map_err(|error| match error {
            StartError::NoToken(_) | StartError::BadMetricsToken => Failure::usage(error),
            _ => Failure::failed(error),
        })?;
        // An outage may pass, but a wrong password or missing tables will not. Among several pods, neither stops the rest.
        if let [only] = pods.all()
            && let Err(error) = only.check().await
        {
            if !error.is_retryable() {
                return Err(error.into());
            }
            tracing::warn!("answering 503 until this passes: {error}");
        }
        tokio::spawn(args.tokens.reload_on(hangup, server.tokens()));
        let listen = server.address();
        context
            .output
            .ok(json!({ "listen": listen }), format_args!("Listening on http://{listen}. Routes: /openapi.json"))?;
        server.run(stop.cancelled()).await;
        Ok(Status::Done)
    })
}

fn token(file: Option<&Path>, option: &str, variable_name: &str) -> Result<Option<Token>, Failure> {
    /// Well past the longest token.
    const MOST_BYTES: u64 = 4_096;
    let read = |path: &Path| {
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(MOST_BYTES)));
        text.map_err(|error| Failure::usage(format!("cannot read {option} {}: {error}", path.display())))
    };
    let text = file.map(read).transpose()?.or_else(|| variable(variable_name));
    let source = if file.is_some() { option } else { variable_name };
    text.map(|text| text.parse().map_err(|error| Failure::usage(format!("{source}: {error}")))).transpose()
}
