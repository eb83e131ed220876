//! Runs the binary as a user would.

use std::env;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Output, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use holdup_throwaway_servers::{Database, Mysql};
use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};
use serde_json::Value;

/// The binary, without any settings from the environment of whoever runs the tests.
pub(crate) fn holdup() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdup"));
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HOLDUP_")) {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// The one object on standard output, whose outcome must fit the exit status.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let Ok(reply) = serde_json::from_str::<Value>(&self.stdout) else { panic!("no JSON: {self:?}") };
        let is_done =
            ["ok", "reserved", "claimed", "released", "extended"].contains(&reply["outcome"].as_str().unwrap());
        assert_eq!(self.status, Some(if is_done { 0 } else { 3 }), "{self:?}");
        reply
    }

    #[track_caller]
    pub(crate) fn assert_error(&self, status: i32, cause: &str) {
        assert_eq!((self.status, self.stdout.as_str(), self.stderr.lines().count()), (Some(status), "", 1), "{self:?}");
        assert!(self.stderr.starts_with("holdup: ") && self.stderr.contains(cause), "{cause}: {self:?}");
    }
}

/// A database of one test's own.
pub(crate) struct Rig {
    pub(crate) database: Database,
}

impl Rig {
    pub(crate) fn empty() -> Self {
        Self { database: block_on(Mysql::shared().unwrap().create_database()).unwrap() }
    }

    pub(crate) fn migrated() -> Self {
        let rig = Self::empty();
        rig.expect("migrate", "ok");
        rig
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = holdup();
        command.env("HOLDUP_URL", self.database.url()).args(args);
        command
    }

    /// Runs a command line whose arguments hold no spaces.
    pub(crate) fn run(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(&line.split(' ').collect::<Vec<_>>()))
    }

    #[track_caller]
    pub(crate) fn json(&self, args: &[&str]) -> Value {
        Ran::of(self.command(args).arg("--json")).json()
    }

    #[track_caller]
    pub(crate) fn expect(&self, line: &str, outcome: &str) -> Value {
        let reply = self.run(&format!("--json {line}")).json();
        assert_eq!(reply["outcome"], outcome, "{line}: {reply}");
        reply
    }

    /// `location on_hand/held/available` for each location of an item.
    #[track_caller]
    pub(crate) fn levels(&self, item: &str) -> Vec<String> {
        let describe = |row: &Value| {
            format!("{} {}/{}/{}", row["location"].as_str().unwrap(), row["on_hand"], row["held"], row["available"])
        };
        self.json(&["stock", "show", item])["stock"].as_array().unwrap().iter().map(describe).collect()
    }

    pub(crate) fn sql<T: FromRow + Send + 'static>(&self, sql: &str) -> Vec<T> {
        block_on(async {
            let mut connection = Conn::new(self.database.opts()).await.unwrap();
            let rows = connection.query(sql).await.unwrap();
            connection.disconnect().await.unwrap();
            rows
        })
    }

    pub(crate) fn tables(&self) -> Vec<String> {
        self.sql("SHOW TABLES")
    }
}

pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came true");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// A command in the background, which a failing test does not leave running.
pub(crate) struct Running(Child);

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    /// Standard error, up to and with the first line that holds `text`.
    #[track_caller]
    pub(crate) fn notes_until(&mut self, text: &str) -> Vec<String> {
        // Byte by byte, so that nothing after that line is taken from the pipe.
        let mut lines = BufReader::with_capacity(1, self.0.stderr.as_mut().unwrap()).lines();
        let mut seen: Vec<String> = Vec::new();
        while !seen.last().is_some_and(|line| line.contains(text)) {
            let Some(line) = lines.next() else { panic!("it ended without saying {text:?}: {seen:?}") };
            seen.push(line.unwrap());
        }
        seen
    }

    /// All of standard error, read on another thread so that the pipe never fills.
    pub(crate) fn collect_notes(&mut self) -> JoinHandle<String> {
        let stderr = self.0.stderr.take().unwrap();
        std::thread::spawn(|| std::io::read_to_string(stderr).unwrap())
    }

    /// The object that a command prints as it starts.
    pub(crate) fn first_json(&mut self) -> Value {
        serde_json::Deserializer::from_reader(self.0.stdout.as_mut().unwrap()).into_iter().next().unwrap().unwrap()
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(crate) fn signal(&self, signal: &str) {
        let kill = format!("kill -s {signal} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn stop(self, signal: &str) -> Ran {
        self.signal(signal);
        self.wait()
    }

    pub(crate) fn wait(mut self) -> Ran {
        let (mut stdout, mut stderr) = (String::new(), String::new());
        self.0.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
        self.0.stderr.take().map(|mut pipe| pipe.read_to_string(&mut stderr).unwrap());
        Ran { status: self.0.wait().unwrap().code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
