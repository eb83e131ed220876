//! The monitor account, and what goes on without it.

use holdup_proxy::stats::ServerState;
use holdup_proxy::{Config, Monitor, Password, Proxy};
use holdup_throwaway_servers::{Flavor, Mysql};

use super::{READS, Servers, TABLE, monitor_account, start};
use crate::pool::{pins, plain_account};
use crate::rig::{Rig, config, eventually, loopback, new_schema, pool_config};

#[test]
fn a_narrow_account_pools_as_if_it_could_read_stored_programs() {
    let admin = new_schema(Mysql::shared().unwrap());
    let account = plain_account(
        &admin,
        &format!(
            "{TABLE}; CREATE TABLE stamped (a INT); CREATE VIEW levels AS SELECT v FROM t;
             CREATE PROCEDURE monitored_sale() UPDATE t SET v = v + 1;
             CREATE TRIGGER notes AFTER INSERT ON stamped FOR EACH ROW SELECT NEW.a INTO @last"
        ),
    );
    let (schema, user) = (admin.schema.as_ref().unwrap(), &account.user);
    admin.connect().run(format!("REVOKE SHOW VIEW ON {schema}.* FROM {user}; GRANT EXECUTE ON {schema}.* TO {user}"));
    let monitor = Some(monitor_account(&admin, "USAGE ON *.*"));
    let rig = start(Config { monitor, ..pool_config(&[&account], 2, "") }, &account);
    let mut clients = [rig.connect(), rig.connect()];
    for sql in ["CALL monitored_sale()", "SELECT * FROM levels", "UPDATE t SET v = 1", "SELECT @unassigned"] {
        clients.iter_mut().for_each(|client| drop(client.run(sql)));
    }
    rig.await_lent(0);
    assert_eq!(pins(&rig), 0);
    clients[0].run("INSERT INTO stamped VALUES (7)");
    assert_eq!(clients.each_mut().map(|client| client.value("SELECT @last")), ["7", "NULL"]);
}

#[test]
fn it_cancels_a_statement_that_waits_as_a_triggers_definer() {
    let server = Mysql::shared().unwrap();
    let admin = new_schema(server);
    let trigger =
        "CREATE TABLE log (a INT); CREATE TRIGGER counts AFTER INSERT ON log FOR EACH ROW UPDATE t SET v = 77";
    let account = plain_account(&admin, &format!("{TABLE}; {trigger}"));
    let privilege =
        if server.flavor() == Flavor::Mysql { "CONNECTION_ADMIN ON *.*" } else { "CONNECTION ADMIN ON *.*" };
    let monitor = Some(monitor_account(&admin, privilege));
    let (rig, mut owner) = (start(Config { monitor, ..pool_config(&[&account], 1, "") }, &account), admin.connect());
    owner.run("BEGIN; UPDATE t SET v = 1");
    let mut client = rig.connect();
    client.run("SET innodb_lock_wait_timeout = 600");
    client.send_query("INSERT INTO log VALUES (1)");
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE info = 'UPDATE t SET v = 77'";
    eventually("the trigger waits", || owner.value(waiting) == "1");
    drop(client);
    rig.await_lent(0);
    assert_eq!(owner.value(waiting), "0");
}

#[test]
fn traffic_goes_on_in_each_mode_while_the_monitor_cannot_log_in() {
    let admin = new_schema(Mysql::shared().unwrap());
    let (account, right) = (plain_account(&admin, TABLE), monitor_account(&admin, "USAGE ON *.*"));
    let wrong = Monitor { password: Password::Given("wrong".into()), ..right.clone() };
    for config in [config(account.address, ""), pool_config(&[&account], 2, "")] {
        let with = |monitor: &Monitor| Config { monitor: Some(monitor.clone()), ..config.clone() };
        let rig = Rig { proxy: Proxy::start(with(&wrong)).unwrap(), direct: account.clone() };
        rig.await_state(0, ServerState::MonitorFailed);
        let mut client = rig.connect();
        client.run("UPDATE t SET v = 1");
        assert_eq!(rig.get("/readyz").0, 200);
        rig.proxy.reload(with(&right)).unwrap();
        rig.await_state(0, ServerState::Ok);
        client.run("UPDATE t SET v = 2");
    }
}

#[test]
fn the_primary_is_found_while_the_monitor_cannot_log_in() {
    let servers = Servers::shared();
    let account = servers.account("DO 0");
    let mut config = servers.config(2, &account, 2, READS);
    std::mem::swap(&mut config.backend, &mut config.replicas[0]);
    config.monitor.as_mut().unwrap().password = Password::Given("wrong".into());
    let rig = Rig { proxy: Proxy::start(config).unwrap(), direct: account };
    rig.await_primary(1);
    rig.connect().run("UPDATE t SET v = 1");
    assert_eq!([rig.server(0).state, rig.server(1).state], [ServerState::MonitorFailed; 2]);
}

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let monitor = "monitor = { user = 'm', password_env = 'PATH' }";
    let pooled = "pool.mode = 'transaction'\nuser = [{ name = 'a', password_env = 'PATH' }]";
    for (toml, problem) in [
        ("replicas = ['127.0.0.1:2']".to_owned(), "`replicas`: needs a [monitor]"),
        (format!("replicas = ['127.0.0.1:1']\n{monitor}"), "is also `backend`"),
        (READS.to_owned(), "`reads`: has no effect in session mode"),
        (format!("reads = [{{ tag = 'a*b' }}]\n{pooled}"), "`reads.tag`"),
        (format!("{READS}\npool.trusted_programs = ['*']\n{pooled}"), "list names"),
        (monitor.replace("PATH", "HOLDUP_UNSET"), "`monitor.password_env`: HOLDUP_UNSET is not set"),
    ] {
        let error = Proxy::start(config(loopback(1), &toml)).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
