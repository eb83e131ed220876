//! Crowds in other processes. Parent and child exchange one line of JSON for each step, over the child's pipes.

use std::ffi::OsString;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Stdio;

use holdup_core::Config;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use super::crowd::{Crowd, Round};
use super::scenario::Scenario;
use super::strategy::{Site, Strategy};
use super::tally::Tally;
use crate::{Error, Result};

/// A command line that runs [`serve_parent`].
#[derive(Debug, Clone)]
pub struct WorkerCommand {
    /// The program.
    pub program: PathBuf,
    /// Its arguments.
    pub args: Vec<OsString>,
}

/// Sent over the pipe, since arguments would show the URL's password to every local user.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) url: String,
    pub(super) redis: Option<String>,
    pub(super) table_prefix: String,
    pub(super) strategy: Strategy,
    pub(super) scenario: Scenario,
    pub(super) buyers: Range<u16>,
}

impl Job {
    pub(super) async fn gather(self) -> Result<Crowd> {
        let mut config = Config::from_url(&self.url)?;
        config.table_prefix = self.table_prefix.parse()?;
        Crowd::gather(
            Site { config: &config, redis: self.redis.as_deref() },
            self.strategy,
            &self.scenario,
            self.buyers,
        )
        .await
    }
}

pub(super) struct Worker {
    child: Child,
    channel: Channel<ChildStdout, ChildStdin>,
}

impl Worker {
    /// Returns once the child's buyers are connected.
    pub(super) async fn start(command: &WorkerCommand, job: &Job) -> Result<Self> {
        let mut child = Command::new(&command.program)
            .args(&command.args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C is for the parent, which ends the children before it drops their tables.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(broken)?;
        let pipes = child.stdout.take().zip(child.stdin.take()).ok_or_else(|| broken("no pipes"))?;
        let mut worker = Self { child, channel: Channel::new(pipes.0, pipes.1) };
        worker.ask::<()>(job).await?;
        Ok(worker)
    }

    pub(super) async fn play(&mut self, round: Round) -> Result<Tally> {
        self.ask(&round).await
    }

    pub(super) async fn leave(mut self) -> Result<()> {
        drop(self.channel);
        self.child.wait().await.map(drop).map_err(broken)
    }

    async fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.channel.send(request).await?;
        let reply: Result<T, String> = self.channel.receive().await?.ok_or_else(|| broken("a process ended"))?;
        reply.map_err(Error::Buyers)
    }
}

/// Runs the buyers that a benchmark in the parent process asks for, until it closes standard input.
pub async fn serve_parent() -> Result<()> {
    let mut parent = pipes_to_parent().map_err(broken)?;
    let Some(job) = parent.receive::<Job>().await? else { return Ok(()) };
    let gathered = job.gather().await;
    parent.send(&gathered.as_ref().map(drop).map_err(Error::to_string)).await?;
    let Ok(mut crowd) = gathered else { return Ok(()) };
    while let Some(round) = parent.receive().await? {
        let tally = tokio::select! {
            tally = crowd.play(round) => tally,
            // The parent says nothing during a round, so this is its end.
            _ = parent.receive::<Round>() => return Ok(()),
        };
        parent.send(&tally.map_err(|error| error.to_string())).await?;
    }
    crowd.leave().await
}

fn pipes_to_parent() -> io::Result<Channel<pipe::Receiver, pipe::Sender>> {
    let incoming = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    Ok(Channel::new(incoming, pipe::Sender::from_owned_fd(io::stdout().as_fd().try_clone_to_owned()?)?))
}

struct Channel<R, W> {
    incoming: Lines<BufReader<R>>,
    outgoing: W,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Channel<R, W> {
    fn new(incoming: R, outgoing: W) -> Self {
        Self { incoming: BufReader::new(incoming).lines(), outgoing }
    }

    async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message).map_err(broken)? + "\n";
        self.outgoing.write_all(line.as_bytes()).await.map_err(broken)?;
        self.outgoing.flush().await.map_err(broken)
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = self.incoming.next_line().await.map_err(broken)?;
        line.map(|line| serde_json::from_str(&line)).transpose().map_err(broken)
    }
}

fn broken(cause: impl Display) -> Error {
    Error::Buyers(cause.to_string())
}
