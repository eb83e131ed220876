//! `holdup serve` as a caller sees it, and a config with pods.

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::NamedTempFile;
use ureq::Agent;

use crate::rig::{Ran, Running, holdup};

pub(crate) struct Service {
    pub(crate) running: Running,
    pub(crate) url: String,
    agent: Agent,
}

impl Service {
    pub(crate) fn start(command: Command) -> Self {
        let mut service = Self::with_unread_log(command);
        service.running.collect_notes();
        service
    }

    pub(crate) fn with_unread_log(mut command: Command) -> Self {
        Self::exactly(command.args(["serve", "--listen", "127.0.0.1:0"]))
    }

    /// For a command line that names `serve` itself.
    pub(crate) fn exactly(command: &mut Command) -> Self {
        let mut running = Running::start(command.arg("--json"));
        let url = format!("http://{}", running.first_json()["listen"].as_str().unwrap());
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections_per_host(16);
        Self { running, url, agent: agent.build().into() }
    }

    pub(crate) fn status(&self, path: &str, token: &str) -> u16 {
        let request = self.agent.get(format!("{}{path}", self.url)).header("authorization", format!("Bearer {token}"));
        request.call().unwrap().status().as_u16()
    }

    /// `request` is the method and the path.
    pub(crate) fn call(&self, request: &str, body: &Value) -> Value {
        let (method, path) = request.split_once(' ').unwrap();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("content-type", "application/json").body(body.to_string()).unwrap();
        serde_json::from_reader(self.agent.run(request).unwrap().into_body().into_reader()).unwrap()
    }
}

pub(crate) struct PodConfig(NamedTempFile);

impl PodConfig {
    pub(crate) fn new(text: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        Self(file)
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = holdup();
        command.env("HOLDUP_CONFIG", self.0.path());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        Ran::of(self.command().args(line.split(' ')))
    }

    #[track_caller]
    pub(crate) fn expect(&self, line: &str, outcome: &str) -> Value {
        let reply = self.run(&format!("--json {line}")).json();
        assert_eq!(reply["outcome"], outcome, "{line}: {reply}");
        reply
    }
}
