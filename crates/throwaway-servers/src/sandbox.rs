//! A private directory and one process at a time in it, both gone when this process is.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::{self, PipeWriter, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::Error;

/// Destructors do not run for statics or after SIGKILL, but a pipe always closes. This shell reads the id of the
/// running process group from one, and cleans up at its end.
const JANITOR: &str = r#"
trap '' HUP INT TERM
while read -r line; do group=$line; done
[ -n "$group" ] && kill -s KILL -- "-$group"
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"#;

/// The child tells the janitor its own id, so there is no moment at which it runs unannounced.
const ANNOUNCE: &str = r#"echo $$ && exec "$@" >&2"#;

const START_LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(20);

/// A temporary directory that only this user can enter, and that is removed however this process ends.
#[derive(Debug)]
pub struct PrivateDir(Sandbox);

impl PrivateDir {
    /// Makes an empty one.
    pub fn new() -> Result<Self, Error> {
        Sandbox::new().map(Self)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.0.directory()
    }
}

#[derive(Debug)]
pub(crate) struct Sandbox {
    directory: PathBuf,
    janitor: Child,
    to_janitor: Option<PipeWriter>,
    running: Option<Child>,
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self, Error> {
        Self::within(&env::temp_dir())
    }

    pub(crate) fn on_disk() -> Result<Self, Error> {
        let parent = [env::temp_dir(), "/var/tmp".into()].into_iter().find(|parent| !is_in_memory(parent));
        Self::within(&parent.ok_or(Error::NoDisk)?)
    }

    fn within(parent: &Path) -> Result<Self, Error> {
        let directory =
            tempfile::Builder::new().prefix("holdup-").permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        let (from_parent, to_janitor) = io::pipe()?;
        let janitor = shell(JANITOR).arg(directory.path()).stdin(from_parent).spawn()?;
        Ok(Self { directory: directory.keep(), janitor, to_janitor: Some(to_janitor), running: None })
    }

    pub(crate) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(Child::id)
    }

    /// Runs a program to its successful end.
    pub(crate) fn run(&mut self, program: &OsStr, args: &[OsString]) -> Result<(), Error> {
        self.spawn(program, args)?;
        self.wait_until(|_, status| status.is_some_and(|status| status.success()))
    }

    /// Starts a program, and returns once it has logged `ready`.
    pub(crate) fn serve(&mut self, program: &OsStr, args: &[OsString], ready: fn(&str) -> bool) -> Result<(), Error> {
        self.spawn(program, args)?;
        self.wait_until(|sandbox, status| status.is_none() && ready(&sandbox.log()))
    }

    pub(crate) fn signal(&self, name: &str) -> Result<(), Error> {
        let pid = self.pid().ok_or(Error::NotRunning)?;
        let status = shell(r#"kill -s "$1" -- "-$2""#).args([name, &pid.to_string()]).status()?;
        if status.success() { Ok(()) } else { Err(Error::NotRunning) }
    }

    pub(crate) fn kill(&mut self) -> Result<(), Error> {
        if let Some(mut child) = self.running.take() {
            child.kill()?;
            // Before the wait, which frees the id for another process.
            self.forget()?;
            child.wait()?;
        }
        Ok(())
    }

    /// What the latest program has printed.
    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    fn log_path(&self) -> PathBuf {
        self.directory.join("log")
    }

    fn spawn(&mut self, program: &OsStr, args: &[OsString]) -> Result<(), Error> {
        self.kill()?;
        let to_janitor = self.to_janitor.as_ref().ok_or(Error::NotRunning)?.try_clone()?;
        let log = fs::File::create(self.log_path())?;
        self.running = Some(shell(ANNOUNCE).arg(program).args(args).stdout(to_janitor).stderr(log).spawn()?);
        Ok(())
    }

    fn wait_until(&mut self, done: impl Fn(&Self, Option<ExitStatus>) -> bool) -> Result<(), Error> {
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let status = self.running.as_mut().ok_or(Error::NotRunning)?.try_wait()?;
            if status.is_some() {
                self.running = None;
                self.forget()?;
            }
            if done(self, status) {
                return Ok(());
            }
            if status.is_some() || Instant::now() > deadline {
                self.kill()?;
                return Err(Error::DidNotStart { log: telling_lines(&self.log()) });
            }
            thread::sleep(POLL);
        }
    }

    fn forget(&mut self) -> io::Result<()> {
        self.to_janitor.as_mut().map_or(Ok(()), |pipe| pipe.write_all(b"\n"))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // On an error the janitor still knows the process, and kills it.
        let _ = self.kill();
        self.to_janitor = None;
        let _ = self.janitor.wait();
    }
}

/// Only Linux tells a file system's type by these numbers.
fn is_in_memory(directory: &Path) -> bool {
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;
    cfg!(target_os = "linux")
        && rustix::fs::statfs(directory).is_ok_and(|found| [TMPFS, RAMFS].contains(&(found.f_type as u32)))
}

/// A shell in a process group of its own, out of reach of the terminal's Ctrl-C.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "sh"]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn telling_lines(log: &str) -> String {
    let errors: Vec<&str> = log.lines().filter(|line| line.contains("ERROR")).take(3).collect();
    if errors.is_empty() { log.lines().last().unwrap_or("its log is empty").to_owned() } else { errors.join("; ") }
}

/// A free loopback port below the ephemeral range, where no outgoing connection can take it during a restart.
pub(crate) fn free_port() -> io::Result<u16> {
    let mut attempts = 0;
    loop {
        let port = rand::random_range(12_000..32_000);
        attempts += 1;
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts < 100 => {}
            bound => return bound.map(|_| port),
        }
    }
}
