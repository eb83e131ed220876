//! A proxy under measurement, in a process of its own.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use holdup_throwaway_servers::{Database, Mysql, PrivateDir};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::Result;

pub(crate) struct Peer {
    pub(crate) name: &'static str,
    pub(crate) database: Database,
    process: Child,
    http_port: Option<u16>,
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn holdup() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_holdup"));
    command.env_clear();
    command
}

impl Peer {
    pub(crate) fn haproxy(server: &Mysql, home: &PrivateDir, threads: u8) -> Result<Self> {
        let (port, config) = (free_port()?, home.path().join("haproxy.cfg"));
        let common = format!(
            "global\n nbthread {threads}\n maxconn 200\n\
             defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m"
        );
        let route = format!("listen mysql\n bind 127.0.0.1:{port}\n server backend 127.0.0.1:{}", server.port());
        fs::write(&config, format!("{common}\n{route}\n"))?;
        Self::start("haproxy", Command::new("haproxy").args(["-db", "-f"]).arg(config), server, port)
    }

    pub(crate) fn session(server: &Mysql, threads: u8) -> Result<Self> {
        Self::proxy("session", &mut holdup(), server, threads)
    }

    pub(crate) fn pooled(server: &Mysql, home: &PrivateDir, size: usize, threads: u8) -> Result<Self> {
        Self::pooled_with(server, home, size, threads, "")
    }

    /// `more` has further settings, which may name the variable `PASSWORD`.
    pub(crate) fn pooled_with(server: &Mysql, home: &PrivateDir, size: usize, threads: u8, more: &str) -> Result<Self> {
        let config = home.path().join("pool.toml");
        let user = format!("user = [{{ name = '{}', password_env = 'PASSWORD' }}]", Mysql::USER);
        fs::write(&config, format!("pool = {{ mode = 'transaction', size = {size} }}\n{user}\n{more}"))?;
        Self::proxy(
            "transaction",
            holdup().env("PASSWORD", server.password()).arg("--config").arg(config),
            server,
            threads,
        )
    }

    fn proxy(name: &'static str, command: &mut Command, server: &Mysql, threads: u8) -> Result<Self> {
        let (port, http_port) = (free_port()?, free_port()?);
        command.args(["proxy", &format!("--threads={threads}")]).arg(format!("--http=127.0.0.1:{http_port}"));
        command.args([format!("--listen=127.0.0.1:{port}"), format!("--backend=127.0.0.1:{}", server.port())]);
        let mut peer = Self::start(name, command.stderr(Stdio::null()), server, port)?;
        peer.http_port = Some(http_port);
        Ok(peer)
    }

    pub(crate) fn report(&self) -> Result<serde_json::Value> {
        let from = format!("--from=127.0.0.1:{}", self.http_port.ok_or("only holdup has a report")?);
        Ok(serde_json::from_slice(&holdup().args(["--json", "report", &from]).output()?.stdout)?)
    }

    /// Fails if a proxy was cheap because it measured nothing.
    pub(crate) fn check_holds(&self, operations: usize) -> Result<()> {
        if self.http_port.is_none() {
            return Ok(());
        }
        let report = self.report()?;
        let holds: u64 = report["tags"].as_array().into_iter().flatten().filter_map(|tag| tag["holds"].as_u64()).sum();
        if holds < operations as u64 {
            return Err(format!("{} counted {holds} holds for {operations} operations", self.name).into());
        }
        Ok(())
    }

    fn start(name: &'static str, command: &mut Command, server: &Mysql, port: u16) -> Result<Self> {
        let process = command.stdout(Stdio::null()).spawn().map_err(|error| format!("cannot start {name}: {error}"))?;
        let mut peer = Self { name, database: server.database().via(port), process, http_port: None };
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if let Some(status) = peer.process.try_wait()? {
                return Err(format!("{name} ended: {status}").into());
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(peer)
    }

    /// User and system time of all its threads.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        self.read(Process::accumulated_cpu_time).map(Duration::from_millis)
    }

    /// Resident bytes.
    pub(crate) fn memory(&self) -> Result<u64> {
        self.read(Process::memory)
    }

    fn read(&self, figure: fn(&Process) -> u64) -> Result<u64> {
        let (pid, mut system) = (Pid::from_u32(self.process.id()), System::new()?);
        let wanted = ProcessRefreshKind::nothing().without_tasks().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        Ok(figure(system.process(pid).ok_or("the proxy has gone")?))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
