//! The monitor account, replicas and switches, with real replication.

mod monitor;
mod reads;
mod switches;
mod transactions;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;

use holdup_proxy::stats::{ReadRoute, Role, ServerState, ServerStats};
use holdup_proxy::{Config, Monitor, Password, Proxy};
use holdup_throwaway_servers::{Flavor, Mysql};

use crate::client::{Client, Target};
use crate::pool::plain_account;
use crate::rig::{Rig, comes_true, eventually, loopback, new_account, new_schema, pool_config};

const LISTED: &str = "/* conn_tag:listed */";
const READS: &str = "reads = [{ tag = 'listed', transactions = true }, { tag = 'report_*', max_staleness = '1h' }]";
const TABLE: &str = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0), (2, 0)";

fn block_on<T>(future: impl Future<Output = Result<T, holdup_throwaway_servers::Error>>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future).unwrap()
}

/// Servers of which all others start as replicas of the first.
pub(crate) struct Servers(pub(crate) Vec<Mysql>);

impl Servers {
    fn start(count: u32) -> Self {
        let start = |id| thread::spawn(move || Mysql::builder().replicating(id).start().unwrap());
        let starting: Vec<_> = (1..=count).map(start).collect();
        let servers: Vec<_> = starting.into_iter().map(|server| server.join().unwrap()).collect();
        servers[1..].iter().for_each(|replica| block_on(replica.follow(&servers[0])));
        Self(servers)
    }

    /// A primary with two replicas, for one test at a time. Each test leaves them replicating.
    pub(crate) fn shared() -> MutexGuard<'static, Self> {
        static SHARED: LazyLock<Mutex<Servers>> = LazyLock::new(|| Mutex::new(Servers::start(3)));
        SHARED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The all-rights account on one of them, in the schema of `like`.
    pub(crate) fn admin(&self, index: usize, like: &Target) -> Client {
        let (server, user) = (&self.0[index], Mysql::USER.into());
        Target { address: loopback(server.port()), user, password: server.password().into(), ..like.clone() }.connect()
    }

    fn catch_up(&self) {
        self.0[1..].iter().for_each(|replica| assert!(block_on(replica.catch_up_with(&self.0[0]))));
    }

    /// A pool for `account` over the first `count` servers, with a monitor that has only the documented rights.
    pub(crate) fn config(&self, count: usize, account: &Target, size: usize, toml: &str) -> Config {
        let admin = Target { user: Mysql::USER.into(), password: self.0[0].password().into(), ..account.clone() };
        let status = if self.0[0].flavor() == Flavor::Mysql { "REPLICATION CLIENT" } else { "REPLICA MONITOR" };
        let monitor = monitor_account(&admin, &format!("{status} ON *.*"));
        self.catch_up();
        let replicas = self.0[1..count].iter().map(|replica| loopback(replica.port()).into()).collect();
        Config { replicas, monitor: Some(monitor), ..pool_config(&[account], size, toml) }
    }

    /// A proxy before the primary and one replica, for an account that may only use data.
    fn rig(&self, definitions: &str) -> Rig {
        let account = self.account(definitions);
        start(self.config(2, &account, 4, READS), &account)
    }

    fn account(&self, definitions: &str) -> Target {
        let admin = new_schema(&self.0[0]);
        let account = plain_account(&admin, &format!("{TABLE}; {definitions}"));
        let (schema, user) = (admin.schema.as_ref().unwrap(), &account.user);
        admin.connect().run(format!("GRANT EXECUTE, CREATE TEMPORARY TABLES, LOCK TABLES ON {schema}.* TO {user}"));
        account
    }
}

/// It sees the stored programs of the admin's schema, and none of other tests' that could have the same names.
fn monitor_account(admin: &Target, more: &str) -> Monitor {
    let (Target { user, password, .. }, schema) = (new_account(admin, "", ""), admin.schema.as_ref().unwrap());
    admin.connect().run(format!(
        "REVOKE ALL ON {schema}.* FROM {user}; GRANT SELECT, SHOW VIEW, TRIGGER ON {schema}.* TO {user};
         GRANT {more} TO {user}; /*!80020 GRANT SHOW_ROUTINE ON *.* TO {user} */ /*M! GRANT SELECT ON mysql.proc TO {user} */"
    ));
    Monitor { user, password: Password::Given(password) }
}

/// Returns once the monitor has found every server in order.
pub(crate) fn start(config: Config, account: &Target) -> Rig {
    let rig = Rig { proxy: Proxy::start(config).unwrap(), direct: account.clone() };
    (0..rig.proxy.stats().cluster.servers.len()).for_each(|index| rig.await_state(index, ServerState::Ok));
    rig
}

impl Rig {
    fn server(&self, index: usize) -> ServerStats {
        self.proxy.stats().cluster.servers.swap_remove(index)
    }

    #[track_caller]
    fn await_state(&self, index: usize, state: ServerState) {
        eventually(&format!("server {index} is {state}"), || self.server(index).state == state);
    }

    #[track_caller]
    fn await_primary(&self, index: usize) {
        eventually(&format!("server {index} is the primary"), || self.server(index).role == Role::Primary);
    }

    pub(crate) fn reads(&self, route: ReadRoute) -> u64 {
        self.proxy.stats().cluster.reads.iter().filter(|reads| reads.route == route).map(|reads| reads.count).sum()
    }

    /// Where the reads of `step` went. A command is counted once its reply has been sent, so a ping follows it.
    fn route_of(&self, client: &mut Client, step: impl FnOnce(&mut Client)) -> Vec<ReadRoute> {
        client.command(&[holdup_wire::code::PING]);
        let before = self.proxy.stats();
        step(client);
        client.command(&[holdup_wire::code::PING]);
        self.proxy.stats().since(&before).cluster.reads.iter().map(|reads| reads.route).collect()
    }

    /// Repeats `step` until its reads take `route`: on a busy machine a replica may be too late for any one of them.
    #[track_caller]
    fn await_route(&self, client: &mut Client, route: ReadRoute, mut step: impl FnMut(&mut Client)) {
        let is_taken = comes_true(|| self.route_of(client, &mut step) == [route]);
        assert!(is_taken, "no read was counted as {route}: {:?}", self.proxy.stats().cluster);
    }
}

fn value(client: &mut Client) -> String {
    client.value(format!("{LISTED} SELECT v FROM t WHERE id = 1"))
}
