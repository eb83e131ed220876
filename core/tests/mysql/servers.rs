//! Migrations, and the servers that the core will and will not use.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join_all;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::mysql_async::{Conn, Row};
use holdup_core::*;
use holdup_throwaway_servers::{Database, Flavor, Mysql};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::relay::Relay;
use crate::rig::*;

async fn run(database: &Database, sql: &str) -> Vec<String> {
    Conn::new(database.opts()).await.unwrap().query(sql).await.unwrap()
}

/// An account with no rights beyond reading and writing rows.
async fn plain_account(database: &Database, requirement: &str) -> String {
    let (name, password) = (database.name(), ChangeId::random());
    let sql = format!(
        "CREATE USER plain@'%' IDENTIFIED BY '{password}' {requirement}; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON {name}.* TO plain@'%'"
    );
    run(database, &sql).await;
    format!("mysql://plain:{password}@127.0.0.1:{}/{name}", database.port())
}

#[tokio::test]
async fn migrations_are_safe_twice_at_once_and_after_an_interruption() {
    let database = empty_database().await;
    let config = config(&database);
    assert_eq!(Inventory::connect(config.clone()).await.unwrap_err(), Error::NotMigrated);
    let runs = try_join_all((0..4).map(|_| migrate(&config))).await.unwrap();
    assert_eq!(runs.iter().filter(|run| run.from == 0).count(), 1);
    assert!(runs.iter().all(|run| run.to == 2));

    run(&database, "DELETE FROM inventory_migrations; DROP TABLE inventory_changes").await;
    assert_eq!(Inventory::connect(config.clone()).await.unwrap_err(), Error::NotMigrated);
    Rig::on(database.clone()).await.set("hat", 1).await;

    run(&database, "INSERT INTO inventory_migrations VALUES (3, 0)").await;
    let too_new = Error::SchemaTooNew { found: 3, supported: 2 };
    assert_eq!(migrate(&config).await.unwrap_err(), too_new);
    assert_eq!(Inventory::connect(config).await.unwrap_err(), too_new);
}

#[tokio::test]
async fn only_its_own_tables_are_touched() {
    let database = empty_database().await;
    run(&database, "CREATE TABLE reservations (guest TEXT); CREATE TABLE trial_notes (note TEXT)").await;
    let mut config = config(&database);
    assert_eq!(migrate(&config).await.unwrap_err(), Error::ForeignTable("reservations".into()));
    assert!(matches!(drop_tables(&config).await, Err(Error::Invalid(_))));

    config.table_prefix = "trial_".parse().unwrap();
    migrate(&config).await.unwrap();
    let shop = Inventory::connect(config.clone()).await.unwrap().shop(ShopId(1));
    assert!(!shop.change_stock(&change("hat", Amount::Set(1))).await.unwrap().is_refusal());
    run(&database, "DROP TABLE trial_reservations; CREATE TABLE trial_reservations (guest TEXT)").await;
    drop_tables(&config).await.unwrap();
    assert_eq!(run(&database, "SHOW TABLES").await, ["reservations", "trial_notes", "trial_reservations"]);
    let procedures = "SELECT routine_name FROM information_schema.routines WHERE routine_schema = DATABASE()";
    assert_eq!(run(&database, procedures).await, [""; 0]);
    assert!("a`; DROP".parse::<TablePrefix>().is_err());
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_shown() {
    let database = empty_database().await;
    let url = format!("mysql://{}:hunter2@127.0.0.1:{}/{}", Mysql::USER, database.port(), database.name());
    let error = Inventory::connect(Config::from_url(&url).unwrap()).await.unwrap_err();
    assert!(matches!(error, Error::Database { code: 1045, .. }) && !format!("{error} {error:?}").contains("hunter2"));
}

#[tokio::test]
async fn odd_server_defaults_are_overridden_and_unsafe_ones_refused() {
    let server = Mysql::builder().arg("--log-bin=binlog").start().unwrap();
    let database = server.database();
    let mut admin = Conn::new(database.opts()).await.unwrap();
    let odd = "SET GLOBAL autocommit = 0, GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', \
               GLOBAL completion_type = 'CHAIN', GLOBAL sql_select_limit = 1, GLOBAL time_zone = '-11:00', \
               GLOBAL sql_safe_updates = 1; SET GLOBAL TRANSACTION ISOLATION LEVEL SERIALIZABLE";
    admin.query_drop(odd).await.unwrap();
    let time_limit = match server.flavor() {
        Flavor::Mysql => "max_execution_time = 500",
        Flavor::Mariadb => "max_statement_time = 0.5, GLOBAL idle_write_transaction_timeout = 1",
    };
    admin.query_drop(format!("SET GLOBAL max_join_size = 1, GLOBAL {time_limit}")).await.unwrap();
    let rig = Rig::on(database.clone()).await;
    rig.set("hat@east", 2).await;
    rig.set("hat@west", 2).await;
    assert_eq!([rig.reserve("a", "hat=3").await, rig.claim("a").await], ["reserved", "claimed"]);
    assert_eq!(rig.counts("hat").await, "0/0/0 1/0/1");
    let counts = (0..3_000).map(|number| count(&format!("item{number}"), 1, None)).collect();
    let mut pause = Some(Duration::from_millis(1_500));
    let progress = |_| std::thread::sleep(pause.take().unwrap_or_default());
    assert!(!rig.shop.import(&Import::new(ChangeId::random(), counts).unwrap(), progress).await.unwrap().is_refusal());
    // The audit's first read outlasts the time limit.
    admin.query_drop("LOCK TABLES inventory_movements WRITE").await.unwrap();
    let unlock = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        admin.query_drop("UNLOCK TABLES").await.unwrap();
    };
    tokio::join!(rig.assert_consistent(), unlock);
    assert_eq!(rig.inventory.stats().retries, 0);

    admin.query_drop("SET GLOBAL binlog_format = 'STATEMENT'").await.unwrap();
    for error in
        [migrate(&config(database)).await.unwrap_err(), Inventory::connect(config(database)).await.unwrap_err()]
    {
        assert!(matches!(&error, Error::UnsupportedServer(reason) if reason.contains("binlog_format")), "{error}");
    }
}

#[tokio::test]
async fn a_server_that_turns_read_only_is_left_for_the_new_primary() {
    let (old, new) = (Mysql::start().unwrap(), Mysql::shared().unwrap());
    let promoted = Rig::on(new.create_database().await.unwrap()).await;
    promoted.set("hat", 5).await;
    // The demoted server has the same account and database, and stale rows that would say "sold out".
    let name = promoted.database.name();
    let (user, password) = (format!("app_{name}"), ChangeId::random());
    let grant = format!("CREATE USER {user}@'%' IDENTIFIED BY '{password}'; GRANT ALL ON {name}.* TO {user}@'%'");
    run(&promoted.database, &grant).await;
    run(old.database(), &format!("CREATE DATABASE {name}; {grant}")).await;
    let relay = Relay::start(old.port()).await;
    let mut config = Config::from_url(&format!("mysql://{user}:{password}@127.0.0.1:{}/{name}", relay.port)).unwrap();
    config.timeout = PATIENCE;
    migrate(&config).await.unwrap();
    let inventory = Inventory::connect(config).await.unwrap();
    let shop = inventory.shop(ShopId(1));
    inventory.check_writable().await.unwrap();

    run(old.database(), "SET GLOBAL read_only = 1").await;
    assert_eq!(inventory.check_writable().await, Err(Error::ReadOnly));
    let (a, hat, restock) = (id("a"), cart("hat=1"), change("hat", Amount::Add(1)));
    let refused = tokio::join!(shop.reserve(&a, &hat, long()), shop.claim(&a), shop.change_stock(&restock));
    assert_eq!(refused, (Err(Error::ReadOnly), Err(Error::ReadOnly), Err(Error::ReadOnly)));
    // Reads go on, and leave a connection to the old server in the pool.
    assert_eq!(shop.stock(&item("hat")).await.unwrap(), []);

    relay.backend.store(new.port(), Ordering::SeqCst);
    assert_eq!(shop.reserve(&a, &hat, long()).await.unwrap().word(), "reserved");
    assert_eq!(promoted.counts("hat").await, "5/1/4");
}

/// As on an Aurora reader, `read_only` is off.
#[tokio::test]
async fn a_read_only_engine_gives_no_refusal() {
    let writer = Mysql::start().unwrap();
    let rig = Rig::on(writer.database().clone()).await;
    rig.set("hat", 0).await;
    rig.set("cap", 5).await;
    rig.inventory.close().await;
    run(writer.database(), "SHUTDOWN").await;
    until(async || writer.log().contains("Shutdown complete")).await;
    let builder = Mysql::builder().arg(format!("--datadir={}", writer.data_dir().display()));
    let reader = builder.arg("--innodb-read-only").arg("--skip-log-bin").arg("--init-file=/dev/null").start().unwrap();

    let inventory = Inventory::connect(config(&writer.database().via(reader.port()))).await.unwrap();
    let shop = |id| inventory.shop(ShopId(id));
    let (a, hat, cap, restock) = (id("a"), cart("hat=1"), cart("cap=1"), change("hat", Amount::Add(1)));
    let errors = tokio::join!(
        async { shop(2).reserve(&a, &hat, long()).await.err() },
        async { shop(1).reserve(&a, &cap, long()).await.err() },
        async { shop(3).claim(&a).await.err() },
        async { shop(4).release(&a).await.err() },
        async { shop(1).change_stock(&restock).await.err() },
        async { inventory.check_writable().await.err() },
    );
    assert_eq!(<[_; 6]>::from(errors), [const { Some(Error::ReadOnly) }; 6]);
    assert_eq!(shop(1).stock(&item("cap")).await.unwrap()[0].on_hand, 5);
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

#[tokio::test]
async fn tls_verifies_the_chain_and_the_name() {
    let directory = tempfile::tempdir().unwrap();
    let file = |name: &str, pem: String| {
        let path = directory.path().join(name);
        std::fs::write(&path, pem).unwrap();
        path.display().to_string()
    };
    let issuer = authority("trusted");
    let issue = |name: &str| {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();
        (file(&format!("{name}.pem"), certificate.pem()), file(&format!("{name}.key"), key.serialize_pem()))
    };
    let (ca, stranger) = (file("ca.pem", issuer.pem()), file("stranger.pem", authority("stranger").pem()));
    let ((cert, key), (client_cert, client_key)) = (issue("db.test"), issue("client.test"));
    let builder = Mysql::builder().arg(format!("--ssl-ca={ca}")).arg(format!("--ssl-cert={cert}"));
    let server = builder.arg(format!("--ssl-key={key}")).start().unwrap();
    let rig = Rig::on(server.database().clone()).await;
    let url = plain_account(server.database(), "REQUIRE SSL").await;
    let connect = async |query: &str| Inventory::connect(Config::from_url(&format!("{url}?{query}")).unwrap()).await;

    let verified = format!("ssl-ca={ca}&ssl-host=db.test");
    let secure = Rig { shop: connect(&verified).await.unwrap().shop(ShopId(1)), ..rig.clone() };
    secure.set("hat", 3).await;
    let words = [secure.reserve("a", "hat=1").await, secure.reserve("b", "hat=1").await, secure.claim("a").await];
    assert_eq!(words, ["reserved", "reserved", "claimed"]);
    secure.assert_consistent().await;
    connect(&format!("ssl-mode=verify_ca&ssl-ca={ca}")).await.unwrap();

    for query in [
        format!("ssl-ca={ca}"),
        format!("ssl-ca={stranger}&ssl-host=db.test"),
        format!("ssl-mode=verify_ca&ssl-ca={stranger}"),
        "ssl-host=db.test".to_owned(),
    ] {
        let error = connect(&query).await.unwrap_err().to_string();
        assert!(error.contains("certificate") && error.contains("ssl-ca"), "{query}: {error}");
    }
    assert!(matches!(connect("ssl-mode=disabled").await, Err(Error::Database { code: 1045, .. })));

    rig.sql::<Row>("ALTER USER plain@'%' REQUIRE X509").await;
    assert!(connect(&verified).await.is_err());
    connect(&format!("{verified}&ssl-cert={client_cert}&ssl-key={client_key}")).await.unwrap();
}

#[tokio::test]
async fn a_certificate_that_is_its_own_root_is_verified_only_if_it_is_no_authority() {
    let (directory, root) = (tempfile::tempdir().unwrap(), authority("db.test"));
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| directory.path().join(name).display().to_string());
    std::fs::write(&cert, root.pem()).unwrap();
    std::fs::write(&key, root.key().serialize_pem()).unwrap();
    let server = Mysql::builder().arg(format!("--ssl-cert={cert}")).arg(format!("--ssl-key={key}")).start().unwrap();
    migrate(&config(server.database())).await.unwrap();
    let url = plain_account(server.database(), "REQUIRE SSL").await;
    let connect = async |query: &str| Inventory::connect(Config::from_url(&format!("{url}?{query}")).unwrap()).await;

    connect("ssl-mode=REQUIRED").await.unwrap();
    let error = connect(&format!("ssl-mode=verify_ca&ssl-ca={cert}")).await.unwrap_err().to_string();
    assert!(error.contains("CA:FALSE") && error.contains("ssl-mode=required"), "{error}");

    // The remedy that keeps verification.
    let mut params = CertificateParams::new(["db.test".to_owned()]).unwrap();
    params.is_ca = IsCa::ExplicitNoCa;
    std::fs::write(&cert, params.self_signed(root.key()).unwrap().pem()).unwrap();
    server.restart().unwrap();
    connect(&format!("ssl-ca={cert}&ssl-host=db.test")).await.unwrap();
    assert!(connect(&format!("ssl-ca={cert}&ssl-host=other.test")).await.is_err());
}

#[tokio::test]
async fn a_certificate_that_mysql_made_for_itself_needs_verify_ca() {
    let server = Mysql::shared().unwrap();
    let url = Rig::new().await.database.url();
    let connect = async |query: String| Inventory::connect(Config::from_url(&format!("{url}?{query}")).unwrap()).await;
    // MariaDB makes none, and TLS must then fail rather than fall back.
    assert!(connect("ssl-mode=verify_identity".into()).await.is_err());
    assert_eq!(connect("ssl-mode=required".into()).await.is_ok(), server.flavor() == Flavor::Mysql);
    if server.flavor() == Flavor::Mysql {
        connect(format!("ssl-mode=verify_ca&ssl-ca={}", server.data_dir().join("ca.pem").display())).await.unwrap();
    }
}
