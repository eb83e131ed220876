//! Pile-ups behind locks on a real server, against whom the proxy blames.

use std::sync::LazyLock;

use holdup_proxy::stats::{FindingKind, FindingRow, Report, UNKNOWN, WarningKind};
use holdup_proxy::{Config, Monitor, Password, Proxy};
use holdup_throwaway_servers::{Flavor, Mysql};

use crate::client::{Client, Target};
use crate::rig::{Rig, config, eventually, new_account, new_schema, pool_config};

const VICTIMS: usize = 4;

/// Other tests' locks and scans of the shared server would make these samples slow.
static SERVER: LazyLock<Mysql> = LazyLock::new(|| {
    let builder = Mysql::builder().arg("--performance-schema-instrument=wait/lock/metadata/sql/mdl=ON");
    let consumers =
        ["current", "history"].map(|name| format!("--performance-schema-consumer-events-statements-{name}=ON"));
    consumers.into_iter().fold(builder, |builder, consumer| builder.arg(consumer)).start().unwrap()
});

fn monitored(server: &Mysql, pool: Option<usize>, grants: &[&str], toml: &str) -> (Rig, Target) {
    let admin = new_schema(server);
    let (direct, monitor) = (new_account(&admin, "", ""), new_account(&admin, "", ""));
    let mut setup = admin.connect();
    setup.run("CREATE TABLE prices (id INT PRIMARY KEY, sold INT, note TEXT); INSERT INTO prices VALUES (1, 0, ''), (2, 0, '')");
    grants.iter().for_each(|grant| _ = setup.run(format!("GRANT {grant} TO {}", monitor.user)));
    let base = pool.map_or_else(|| config(direct.address, toml), |size| pool_config(&[&direct], size, toml));
    let account = Monitor { user: monitor.user.clone(), password: Password::Given(monitor.password.clone()) };
    (Rig { proxy: Proxy::start(Config { monitor: Some(account), ..base }).unwrap(), direct }, monitor)
}

const GRANTS: [&str; 2] = ["PROCESS ON *.*", "SELECT ON performance_schema.*"];

fn in_each_mode() -> [Rig; 2] {
    [None, Some(VICTIMS + 3)].map(|pool| monitored(&SERVER, pool, &GRANTS, "").0)
}

fn report(rig: &Rig) -> Report {
    (&rig.proxy.stats()).into()
}

fn begin(target: &Target, statements: &[&str]) -> Client {
    let mut client = target.connect();
    ["BEGIN"].iter().chain(statements).for_each(|sql| _ = client.run(sql));
    client
}

fn send(rig: &Rig, count: usize, sql: &str) -> Vec<Client> {
    let mut clients: Vec<_> = (0..count).map(|_| rig.connect()).collect();
    clients.iter_mut().for_each(|client| client.send_query(sql));
    clients
}

/// Waits until the proxy shows this chain, and returns the finding about its root.
#[track_caller]
fn await_chain(rig: &Rig, sentence: &str) -> FindingRow {
    let find =
        || report(rig).all_findings().find(|finding| finding.example.chain.as_deref() == Some(sentence)).cloned();
    let deadline = std::time::Instant::now() + crate::client::PATIENCE;
    loop {
        if let Some(finding) = find() {
            return finding;
        }
        assert!(std::time::Instant::now() < deadline, "no {sentence:?} in {:#?}", rig.proxy.stats().findings);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

fn release(mut holder: Client, waiters: impl IntoIterator<Item = Client>) {
    holder.run("ROLLBACK");
    waiters.into_iter().for_each(|mut waiter| assert_eq!(waiter.receive().unwrap().error(), None));
}

#[test]
fn a_busy_job_with_a_row_lock_is_blamed_and_its_victims_are_not() {
    for rig in in_each_mode() {
        let took = "/* conn_tag:reprice */ UPDATE prices SET note = 'secret' WHERE id = 1";
        let mut job = begin(&rig.proxied(), &["SELECT * FROM prices", took, "SELECT COUNT(*) FROM prices"]);
        let thread = job.value("SELECT @@pseudo_thread_id");
        job.send_query("SELECT SLEEP(55)");
        let victims = send(&rig, VICTIMS, "/* conn_tag:checkout */ UPDATE prices SET sold = sold + 1 WHERE id = 1");
        let finding = await_chain(&rig, "reprice holds `prices`, and 4 of checkout wait for it");
        assert_eq!(
            (finding.kind, &*finding.statement),
            (FindingKind::BlocksOthers, "UPDATE prices SET note = ? WHERE id = ?")
        );
        assert_eq!(report(&rig).lock_chains[0].thread_id, thread.parse().ok());

        rig.direct.connect().run(format!("KILL QUERY {thread}"));
        job.receive().unwrap();
        release(job, victims);
        eventually("the chain is gone", || report(&rig).lock_chains.is_empty());
        let after = report(&rig);
        assert_eq!(after.findings[0].kind, FindingKind::BlocksOthers);
        assert!(after.all_findings().all(|finding| finding.conn_tag != "checkout"), "{:#?}", after.findings);
        let waited = rig.metric(r#"holdup_lock_wait_seconds_total{conn_tag="checkout",by="reprice"}"#);
        assert!(waited > 0.0 && waited <= after.tag("checkout").unwrap().busy_seconds);
        assert!(!rig.get("/api/stats").1.contains("secret"));
    }
}

#[test]
fn readers_behind_a_migration_are_blamed_on_the_transaction_before_it() {
    for rig in in_each_mode() {
        let export = begin(&rig.proxied(), &["/* conn_tag:export */ SELECT note FROM prices", "DO 1"]);
        let mut migration = rig.direct.connect();
        migration.send_query("/* conn_tag:migration */ ALTER TABLE prices COMMENT 'x'");
        let waits = format!(
            "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID = {} AND STATE LIKE '%lock'",
            migration.id
        );
        let mut onlooker = rig.direct.connect();
        eventually("the migration waits", || onlooker.value(&waits) == "1");
        let victims = send(&rig, VICTIMS, "/* conn_tag:checkout */ SELECT sold FROM prices");
        let chain = "export holds `prices`, migration waits for it, and 4 of checkout wait for migration";
        assert_eq!(await_chain(&rig, chain).statement, "SELECT note FROM prices");
        release(export, victims.into_iter().chain([migration]));
    }
}

#[test]
fn a_chain_of_rows_leads_to_a_connection_that_is_not_the_proxys() {
    let (rig, _) = monitored(&SERVER, None, &GRANTS, "");
    for (tag, name) in [(" /*conn_tag='cron'*/", "cron".to_owned()), ("", format!("{}@127.0.0.1", rig.direct.user))] {
        let outsider = begin(&rig.direct, &[&format!("DELETE FROM prices WHERE id = 1{tag}")]);
        let mut middle = begin(&rig.proxied(), &["/* conn_tag:cart */ UPDATE prices SET sold = 5 WHERE id = 2"]);
        middle.send_query("UPDATE prices SET sold = 5 WHERE id = 1; ROLLBACK");
        let victims = send(&rig, 2, "/* conn_tag:checkout */ SELECT * FROM prices WHERE id = 2 LOCK IN SHARE MODE");
        let finding =
            await_chain(&rig, &format!("{name} holds `prices`, cart waits for it, and 2 of checkout wait for cart"));
        assert_eq!((finding.caller(), &*finding.statement), (name, "DELETE FROM prices WHERE id = ?"));
        release(outsider, victims.into_iter().chain([middle]));
    }
}

#[test]
fn a_shared_lock_and_an_insert_are_roots_too() {
    let (rig, _) = monitored(&SERVER, None, &GRANTS, "");
    for (tag, took, shape, id) in [
        (
            "audit",
            "SELECT * FROM prices WHERE id = 1 LOCK IN SHARE MODE",
            "SELECT * FROM prices WHERE id = ? LOCK IN SHARE MODE",
            1,
        ),
        ("import", "INSERT INTO prices VALUES (3, 0, '')", "INSERT INTO prices VALUES (...)", 3),
    ] {
        let holder = begin(&rig.proxied(), &[&format!("/* conn_tag:{tag} */ {took}")]);
        let victims = send(&rig, 2, &format!("/* conn_tag:checkout */ UPDATE prices SET sold = 1 WHERE id = {id}"));
        assert_eq!(await_chain(&rig, &format!("{tag} holds `prices`, and 2 of checkout wait for it")).statement, shape);
        release(holder, victims);
    }
}

#[test]
fn a_lock_on_a_gap_is_blamed_only_for_inserts() {
    let (rig, _) = monitored(&SERVER, None, &GRANTS, "");
    rig.direct.connect().run("INSERT INTO prices VALUES (20, 0, '')");
    let gap = begin(&rig.proxied(), &["/* conn_tag:gap */ SELECT * FROM prices WHERE id = 15 FOR UPDATE"]);
    let mut row = begin(&rig.proxied(), &["/* conn_tag:row */ UPDATE prices SET sold = 1 WHERE id = 20"]);
    let ranges = send(&rig, 2, "/* conn_tag:range */ UPDATE prices SET sold = 2 WHERE id > 12 AND id <= 20");
    await_chain(&rig, "row holds `prices`, and 2 of range wait for it");
    let insert = send(&rig, 1, "/* conn_tag:insert */ INSERT INTO prices VALUES (16, 0, '')");
    await_chain(&rig, "gap holds `prices`, and insert waits for it");
    row.run("ROLLBACK");
    release(gap, ranges.into_iter().chain(insert));
}

#[test]
fn a_holder_without_backslash_escapes_shows_no_literal() {
    let (rig, _) = monitored(&SERVER, None, &GRANTS, "");
    let took = r"/* conn_tag:job */ UPDATE prices SET note = 'C:\', note = '/secret/x' WHERE id = 1 /* it's */";
    for (target, shape) in [
        (&rig.proxied(), "UPDATE prices SET note = ?, note = ? WHERE id = ?"),
        (&rig.direct, "UPDATE prices SET note = ..."),
    ] {
        let holder = begin(target, &["SET sql_mode = 'NO_BACKSLASH_ESCAPES'", took]);
        let victims = send(&rig, 1, "/* conn_tag:checkout */ UPDATE prices SET sold = 1 WHERE id = 1");
        eventually("the statement is named", || report(&rig).lock_chains.iter().any(|chain| chain.statement == shape));
        assert!(!rig.get("/api/stats").1.contains("secret"));
        release(holder, victims);
    }
}

#[test]
fn the_pool_passes_the_blame_for_its_waits_on_to_the_root() {
    let (rig, _) = monitored(&SERVER, Some(2), &GRANTS, "pool.wait_timeout = '700ms'");
    let outsider = begin(&rig.direct, &["/* conn_tag:cron */ DELETE FROM prices"]);
    let victims = send(&rig, 2, "/* conn_tag:checkout */ UPDATE prices SET sold = 1 WHERE id = 1");
    let mut starved = rig.connect();
    await_chain(&rig, "cron holds `prices`, and 2 of checkout wait for it");
    let message = starved.error("/* conn_tag:page */ SELECT 1 FROM prices").to_string();
    assert!(message.contains("A lock that cron holds stalls 2 of the lent ones. Held by checkout (2)"), "{message}");
    let blocked = report(&rig).blocked;
    assert_eq!((&*blocked[0].conn_tag, &*blocked[0].by), ("page", "cron"));
    release(outsider, victims);
}

#[test]
fn a_missing_privilege_is_named_and_nobody_is_told_to_change() {
    let (rig, monitor) = monitored(&SERVER, None, &[], "");
    rig.connect().run("/* conn_tag:checkout */ SELECT SLEEP(0.5)");
    eventually("the locks are hidden", || rig.metric("holdup_locks_visible") == 0.0);
    let report = report(&rig);
    let warning = report.warnings.iter().find(|warning| warning.kind == WarningKind::LocksHidden).unwrap();
    assert!(
        warning.detail.contains("GRANT PROCESS ON *.* TO") && warning.detail.contains(&monitor.user),
        "{warning:?}"
    );
    assert!(report.findings[0].fix.contains("only waiting"));
}

#[test]
fn where_the_server_hides_the_holder_the_waiters_are_still_not_blamed() {
    let server = Mysql::builder().arg("--performance-schema=OFF").start().unwrap();
    let (rig, _) = monitored(&server, None, &GRANTS[..1], "");
    let mut holder = rig.connect();
    holder.run("/* conn_tag:backup */ LOCK TABLES prices WRITE");
    let mut victims = send(&rig, 2, "/* conn_tag:checkout */ SELECT * FROM prices");
    if server.flavor() == Flavor::Mariadb {
        await_chain(&rig, &format!("{UNKNOWN} holds a lock, and 2 of checkout wait for it"));
    } else {
        eventually("it says why", || report(&rig).warnings.iter().any(|it| it.detail.contains("`performance_schema`")));
    }
    assert!(
        report(&rig).findings.iter().all(|finding| !finding.fix.contains("EXPLAIN") || finding.conn_tag != "checkout")
    );
    holder.run("UNLOCK TABLES");
    victims.iter_mut().for_each(|victim| assert_eq!(victim.receive().unwrap().error(), None));
}
