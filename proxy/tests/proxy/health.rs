//! Health checks tell the truth, and cost MySQL no failed logins.

use std::io::Read;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use holdup_throwaway_servers::Mysql;

use crate::rig::{Rig, eventually, new_account, new_schema};

fn check_by_tcp(rig: &Rig, reads_greeting: bool) {
    let accepted = rig.proxy.stats().clients_accepted;
    let mut socket = TcpStream::connect(rig.proxy.address()).unwrap();
    if reads_greeting {
        socket.read_exact(&mut [0; 5]).unwrap();
    }
    drop(socket);
    eventually("the check has ended", || {
        let stats = rig.proxy.stats();
        stats.clients_accepted > accepted && stats.clients == 0
    });
}

#[test]
fn checks_make_no_more_failed_logins_however_many_there_are() {
    let server = Mysql::builder().start().unwrap();
    let admin = new_schema(&server);
    let (account, mut watcher) = (new_account(&admin, "", ""), admin.connect());
    let schema = if watcher.value("SELECT VERSION()").contains("MariaDB") { "information" } else { "performance" };
    let status =
        |name| format!("SELECT variable_value FROM {schema}_schema.global_status WHERE variable_name = '{name}'");
    let mut failed_logins = || {
        let logging_in = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'unauthenticated user'";
        eventually("no login is under way", || watcher.value(logging_in) == "0");
        watcher.value(status("Aborted_connects")).parse::<u32>().unwrap()
    };

    let rigs = [Rig::on(account.clone(), ""), Rig::pool_for(&[&account], 1, "pool.stall_timeout = '2s'")];
    for rig in &rigs {
        let before = failed_logins();
        for reads_greeting in [false, true] {
            for _ in 0..12 {
                check_by_tcp(rig, reads_greeting);
                assert_eq!(rig.get("/readyz").0, 200);
            }
            sleep(Duration::from_millis(1100));
        }
        // One tries the backend, and three show what this host's checks are like.
        assert!(failed_logins() - before <= 4, "{} failed logins", failed_logins() - before);

        // A client on the same host still gets in. The probes for a stall during its statement log in too.
        let before = failed_logins();
        assert_eq!(rig.connect().value("SELECT CONCAT(CURRENT_USER(), SLEEP(1.2))"), format!("{}@%0", account.user));
        let mut client = rig.connect();
        assert_eq!(client.value("SELECT CONNECTION_ID()"), client.id.to_string());
        assert_eq!((rig.get("/readyz").0, failed_logins()), (200, before));
    }

    server.kill().unwrap();
    rigs.iter().for_each(|rig| eventually("the outage shows with no client", || rig.get("/readyz").0 == 503));
    server.restart().unwrap();
    rigs.iter().for_each(|rig| eventually("its end shows too", || rig.get("/readyz").0 == 200));
}
