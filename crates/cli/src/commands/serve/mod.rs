//! `holdup serve`

mod tokens;

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::num::NonZeroU16;

use holdup_api::{Config, Server, StartError, Tokens};
use serde_json::json;

use crate::config::ServeSettings;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{self, Status};
use crate::{pods, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen. An address beyond loopback needs a token [default: 127.0.0.1:8033]
    #[arg(long, env = "HOLDUP_SERVE_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    tokens: tokens::TokenFiles,
    /// The most requests in flight for each pod; more get a 503 [default: 2048]
    #[arg(long, value_name = "N")]
    max_requests: Option<NonZeroU16>,
    /// The most open connections; more get a 503 [default: 10000]
    #[arg(long, value_name = "N")]
    max_connections: Option<NonZeroU16>,
    #[command(flatten)]
    retention: super::sweep::Retention,
    /// Leave sweeping and repairs to another process
    #[arg(long)]
    no_sweep: bool,
    /// Print the OpenAPI document, and exit
    #[arg(long)]
    openapi: bool,
}

impl Args {
    fn over(&self, file: &ServeSettings) -> Result<Config, Failure> {
        let default = Config::default();
        let (token, metrics_token) = self.tokens.read(file)?;
        let sweeps = !self.no_sweep && file.sweep.unwrap_or(true);
        Ok(Config {
            listen: self.listen.or(file.listen).unwrap_or(default.listen),
            token,
            metrics_token,
            max_requests: self.max_requests.or(file.max_requests).map_or(default.max_requests, u16::from),
            max_connections: self.max_connections.or(file.max_connections).map_or(default.max_connections, u16::from),
            sweep: sweeps.then(|| self.retention.over(file)),
        })
    }
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if args.openapi {
        return output::print(format_args!("{:#}", holdup_api::openapi())).map(|()| Status::Done);
    }
    let mut config = args.over(&context.config.serve)?;
    let pods = pods::open(context)?;
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    log.with_target(false).log_internal_errors(false).init();

    runtime::all_cores(async {
        let (stop, mut hangup) = runtime::daemon_signals()?;
        let server = Server::bind(config.clone(), pods.clone()).await.map_err(|error| match error {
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
        let (listen, tokens, file) = (server.address(), server.tokens(), context.config.clone());
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                match reload(&args, &file, &mut config, &tokens) {
                    Ok(()) if config.token.is_none() => tracing::info!("SIGHUP changes nothing, since no token is set"),
                    Ok(()) => tracing::info!("reloaded the tokens"),
                    Err(failure) => tracing::error!("kept the old tokens: {failure}"),
                }
            }
        });
        context
            .output
            .ok(json!({ "listen": listen }), format_args!("Listening on http://{listen}. Routes: /openapi.json"))?;
        server.run(stop.cancelled()).await;
        Ok(Status::Done)
    })
}

/// Replaces the tokens. Another change is only logged, so that it cannot keep a leaked token in force.
fn reload(args: &Args, old_file: &crate::config::Config, running: &mut Config, tokens: &Tokens) -> Result<(), Failure> {
    let file = old_file.read_again()?;
    let new = args.over(&file.serve)?;
    // A file that is read while it is being written may lack the key, and that must not open the service.
    if running.token.is_some() && new.token.is_none() {
        return Err(Failure::usage("the token is removed only by a restart"));
    }
    for (setting, has_changed) in [
        ("`serve.listen`", new.listen != running.listen),
        ("`serve.max_requests`", new.max_requests != running.max_requests),
        ("`serve.max_connections`", new.max_connections != running.max_connections),
        ("`serve.sweep`, `serve.keep` or `serve.keep_events`", new.sweep != running.sweep),
        ("[database] or [[pod]]", file.database != old_file.database || file.pods != old_file.pods),
    ] {
        if has_changed {
            tracing::warn!("{setting} changes only with a restart");
        }
    }
    tokens.replace(new.token.clone(), new.metrics_token.clone()).map_err(Failure::usage)?;
    (running.token, running.metrics_token) = (new.token, new.metrics_token);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use clap::{CommandFactory, FromArgMatches, Parser};
    use holdup_core::SweepOptions;

    use super::*;

    #[derive(Parser)]
    struct Serve {
        #[command(flatten)]
        args: Args,
    }

    const FILE: &str = "listen = '127.0.0.1:1'\nmax_requests = 2\nmax_connections = 3\nkeep = '4s'\nkeep_events = '5s'";

    fn settings(line: &str, file: &str) -> (u16, u16, u16, Option<SweepOptions>) {
        let command = Serve::command().mut_args(|option| option.env(None));
        let args = Args::from_arg_matches(&command.get_matches_from(line.split(' '))).unwrap();
        let config = args.over(&toml::from_str(file).unwrap()).unwrap();
        (config.listen.port(), config.max_requests, config.max_connections, config.sweep)
    }

    fn keeping(ended_seconds: u64, events_seconds: u64) -> Option<SweepOptions> {
        let [keep_ended, keep_events] = [ended_seconds, events_seconds].map(Duration::from_secs);
        Some(SweepOptions { keep_ended, keep_events, ..SweepOptions::default() })
    }

    #[test]
    fn an_option_overrides_the_file() {
        assert_eq!(settings("serve", FILE), (1, 2, 3, keeping(4, 5)));
        let line = "serve --listen 127.0.0.1:6 --max-requests 7 --max-connections 8 --keep 9s --keep-events 10s";
        assert_eq!(settings(line, FILE), (6, 7, 8, keeping(9, 10)));
        assert_eq!(settings("serve --no-sweep", "sweep = true").3, None);
        assert_eq!(settings("serve", "sweep = false").3, None);
    }

    #[test]
    fn the_example_config_shows_the_true_defaults() {
        let (_, section) = include_str!("../../../assets/holdup.toml").split_once("\n[serve]\n").unwrap();
        let keys = section.lines().filter(|line| !line.starts_with("# ") && !line.contains("token"));
        let file = keys.collect::<Vec<_>>().join("\n").replace('#', "");
        assert!(file.contains("keep_events"), "{file}");
        assert_eq!(settings("serve", &file), settings("serve", ""));
    }
}
