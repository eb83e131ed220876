use mysql_async::{Opts, OptsBuilder};

use super::Mysql;

/// A database on a throwaway server, and the way to log in to it.
#[derive(Debug, Clone)]
pub struct Database {
    pub(super) name: String,
    pub(super) port: u16,
    pub(super) password: String,
}

impl Database {
    /// The database's name, which needs no quoting.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The port that `url` and `opts` lead to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The same database behind another loopback port, such as a proxy's.
    pub fn via(&self, port: u16) -> Self {
        Self { port, ..self.clone() }
    }

    /// A `mysql://` URL with the account and its password.
    pub fn url(&self) -> String {
        format!("mysql://{}:{}@127.0.0.1:{}/{}", Mysql::USER, self.password, self.port, self.name)
    }

    /// Options for plain TCP connections.
    pub fn opts(&self) -> Opts {
        OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.port)
            .user(Some(Mysql::USER))
            .pass(Some(&self.password))
            .db_name(Some(&self.name))
            // By default the client moves to the server's Unix socket, past any proxy.
            .prefer_socket(false)
            .into()
    }
}
