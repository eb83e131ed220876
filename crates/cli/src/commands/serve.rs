use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::value_parser;
use holdup_api::{Config, Server, StartError, Token};
use serde_json::json;

use crate::context::{Context, variable};
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::{pods, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen. An address beyond loopback needs a token
    #[arg(long, env = "HOLDUP_SERVE_LISTEN", value_name = "ADDRESS", default_value_t = Config::default().listen)]
    listen: SocketAddr,
    /// A file with the bearer token that callers must send [default: the value of HOLDUP_TOKEN, if any]
    #[arg(long, env = "HOLDUP_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The most requests in flight for each pod; more get a 503
    #[arg(long, value_name = "N", default_value_t = Config::default().max_requests, value_parser = value_parser!(u16).range(1..))]
    max_requests: u16,
    /// The most open connections; more get a 503
    #[arg(long, value_name = "N", default_value_t = Config::default().max_connections, value_parser = value_parser!(u16).range(1..))]
    max_connections: u16,
    /// Leave sweeping and repairs to another process
    #[arg(long)]
    no_sweep: bool,
    /// Print the OpenAPI document, and exit
    #[arg(long)]
    openapi: bool,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if args.openapi {
        return output::print(format_args!("{:#}", holdup_api::openapi())).map(|()| Status::Done);
    }
    let Args { listen, max_requests, max_connections, .. } = args;
    let sweep = Config::default().sweep.filter(|_| !args.no_sweep);
    let config = Config { listen, token: token(args.token_file.as_deref())?, max_requests, max_connections, sweep };
    let pods = pods::open(context)?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).init();

    runtime::all_cores(async {
        let stop = runtime::stop_signal()?;
        let server = Server::bind(config, pods.clone()).await.map_err(|error| match error {
            StartError::NoToken(_) => Failure::usage(error),
            _ => Failure::failed(error),
        })?;
        // An outage may pass, but a wrong password or missing tables will not. Among several pods, neither stops the rest.
        if let [only] = pods.all()
            && let Err(error) = only.check().await
            && !error.is_retryable()
        {
            return Err(error.into());
        }
        let listen = server.address();
        context
            .output
            .ok(json!({ "listen": listen }), format_args!("Listening on http://{listen}. Routes: /openapi.json"))?;
        server.run(stop.cancelled()).await;
        Ok(Status::Done)
    })
}

fn token(file: Option<&Path>) -> Result<Option<Token>, Failure> {
    /// Well past the longest token.
    const MOST_BYTES: u64 = 4_096;
    let read = |path: &Path| {
        let text = File::open(path).and_then(|file| io::read_to_string(file.take(MOST_BYTES)));
        text.map_err(|error| Failure::usage(format!("cannot read --token-file {}: {error}", path.display())))
    };
    let text = file.map(read).transpose()?.or_else(|| variable("HOLDUP_TOKEN"));
    text.map(|text| text.parse().map_err(Failure::usage)).transpose()
}
