//! Upgrading a database that holdup 0.1.0 wrote.

use futures_util::future::join_all;
use holdup_core::mysql_async::Conn;
use holdup_core::mysql_async::prelude::Queryable;
use holdup_core::*;
use holdup_throwaway_servers::{Database, Flavor, Mysql};

use crate::rig::*;

async fn run(database: &Database, sql: &str) -> mysql_async::Result<Vec<String>> {
    let mut connection = Conn::new(database.opts()).await?;
    let mut results = connection.query_iter(sql).await?;
    let rows = results.collect().await?;
    results.drop_result().await.map(|()| rows)
}

async fn version_1() -> Database {
    let migrations = "CREATE TABLE inventory_migrations (version INT UNSIGNED NOT NULL PRIMARY KEY, \
                      at_us BIGINT UNSIGNED NOT NULL) {options};";
    let tables = [migrations, include_str!("../../src/store/schema/v1.sql")].concat();
    let tables = tables.replace("{prefix}", "").replace("{options}", "ROW_FORMAT=DYNAMIC COMMENT='made by holdup'");
    // The holds of 366 days must still be live whenever this runs.
    let postpone = ["reservations", "reserved_quantities"].map(|table| {
        format!("UPDATE {table} SET expires_at_us = 2 * expires_at_us WHERE expires_at_us > 1830000000000000")
    });
    let database = empty_database().await;
    run(&database, &[&tables, include_str!("schema-1.sql"), &postpone.join("; ")].concat()).await.unwrap();
    database
}

async fn assert_whole(rig: &Rig) {
    assert_eq!([rig.counts("hat").await, rig.counts("mug").await], ["6/1/5", "4/4/0 12/9/3"]);
    assert_eq!(rig.inventory.shop(ShopId(2)).stock(&item("hat")).await.unwrap()[0].on_hand, -3);
    rig.assert_consistent().await;
    for (name, answer) in [
        ("sold", "already_claimed"),
        ("gone", "already_released"),
        ("split-🙂", "ok"),
        ("lapsed", "ok"),
        // The gems were cut below their holds.
        ("gem-2", "ok"),
        ("gem-1", "sold_out"),
    ] {
        assert_eq!(rig.order(name).await, answer, "{name}");
    }
    assert_eq!([rig.counts("hat").await, rig.counts("gem").await], ["3/0/3", "1/3/0"]);
    rig.assert_consistent().await;
}

async fn account(database: &Database, privileges: &str) -> Config {
    let (name, password) = (database.name(), ChangeId::random());
    let sql =
        format!("CREATE USER {name}@'%' IDENTIFIED BY '{password}'; GRANT {privileges} ON {name}.* TO {name}@'%'");
    run(database, &sql).await.unwrap();
    Config::from_url(&format!("mysql://{name}:{password}@127.0.0.1:{}/{name}", database.port())).unwrap()
}

/// The statements of a script for the mysql shell.
fn statements(mut script: &str) -> Vec<&str> {
    let mut found = Vec::new();
    while !script.is_empty() {
        let (statement, rest) = match script.strip_prefix("DELIMITER //\n") {
            Some(procedure) => procedure.split_once("//\nDELIMITER ;\n\n").unwrap(),
            None => script.split_once(";\n\n").unwrap(),
        };
        found.push(statement);
        script = rest;
    }
    found
}

#[tokio::test]
async fn version_1_opens_whole_and_no_table_is_rewritten() {
    let database = version_1().await;
    let catalog = match Mysql::shared().unwrap().flavor() {
        Flavor::Mysql => "innodb_tables",
        Flavor::Mariadb => "innodb_sys_tables",
    };
    let ids = format!(
        "SELECT CONCAT(name, table_id) FROM information_schema.{catalog} WHERE name LIKE '{}/%'",
        database.name()
    );
    let before = run(&database, &ids).await.unwrap();
    assert_eq!(Inventory::connect(config(&database)).await.unwrap_err(), Error::NotMigrated);
    assert_eq!(migrate(&config(&database)).await.unwrap(), Migrated { from: 1, to: 2 });
    let after = run(&database, &ids).await.unwrap();
    assert!(before.len() == 11 && before.iter().all(|table| after.contains(table)), "{before:?} became {after:?}");

    let rig = Rig::on(database).await;
    assert_whole(&rig).await;
    let repeat = StockChange { id: "hats".parse().unwrap(), ..change("hat", Amount::Set(9)) };
    assert_eq!(rig.shop.change_stock(&repeat).await.unwrap(), StockOutcome::Changed { on_hand: 9 });
    let history = rig.shop.movements(&item("hat"), &Location::default(), None, 10).await.unwrap();
    assert_eq!(history.iter().map(|movement| movement.on_hand).collect::<Vec<_>>(), [3, 5, 6, 7, 9]);
    assert_eq!(rig.reserve("rest", "hat=3 mug=3").await, "reserved");
    assert_eq!(rig.reserve("more", "hat=1").await, "sold_out");
    let look_alike = rig.shop.change_stock(&change("hat@Berlin", Amount::Set(1))).await;
    assert!(matches!(look_alike, Err(Error::Invalid(_))), "{look_alike:?}");
}

#[tokio::test]
async fn upgraded_stock_has_its_locations_and_its_events() {
    let rig = Rig::on(version_1().await).await;
    let names = rig.shop.locations().await.unwrap().into_iter().map(|found| found.location.to_string());
    assert_eq!(Vec::from_iter(names), ["Zürich", "berlin", "default"]);
    rig.sweep().await;
    assert_eq!(rig.events().await, ["gem:sold_out"]);
    // Version 1 left all the free mugs in their pool.
    assert_eq!(rig.reserve("rest", "mug=3").await, "reserved");
    assert!(!rig.transfer("hat", 1, "berlin").await.is_refusal());
    rig.set("pen@berlin", 1).await;
    rig.sweep().await;
    assert_eq!(rig.events().await[1..], ["mug:sold_out", "pen:back_in_stock"]);
    rig.assert_consistent().await;
}

#[tokio::test]
async fn a_query_of_the_old_column_fails_and_is_never_stale() {
    let rig = Rig::on(version_1().await).await;
    let error = run(&rig.database, "SELECT on_hand FROM inventory_ledger FOR UPDATE").await.unwrap_err();
    assert!(error.to_string().contains("Unknown column 'on_hand'"), "{error}");
}

#[tokio::test]
async fn the_printed_sql_is_the_upgrade_and_it_can_stop_after_any_statement() {
    let MigrationSql { from, script } = migration_sql(&config(&version_1().await)).await.unwrap();
    let all = statements(&script);
    assert!(from == 1 && all.len() > 10, "{script}");
    let stop_after = async |count: usize| {
        let database = version_1().await;
        let mut connection = Conn::new(database.opts()).await.unwrap();
        for statement in &all[..count] {
            connection.query_drop(*statement).await.unwrap();
        }
        if count == all.len() {
            assert_eq!(migration_sql(&config(&database)).await.unwrap().script, "");
        } else {
            assert_eq!(Inventory::connect(config(&database)).await.unwrap_err(), Error::NotMigrated, "{count}");
        }
        assert_whole(&Rig::on(database).await).await;
    };
    for counts in Vec::from_iter(2..=all.len()).chunks(4) {
        join_all(counts.iter().map(|count| stop_after(*count))).await;
    }
}

#[tokio::test]
async fn an_open_transaction_delays_the_upgrade_and_nobody_behind_it() {
    let database = version_1().await;
    let mut open = Conn::new(database.opts()).await.unwrap();
    open.query_drop("BEGIN; UPDATE inventory_ledger SET on_hand = on_hand WHERE shop_id = 2").await.unwrap();
    let others = async {
        let waiting =
            "SELECT 'yes' FROM information_schema.processlist WHERE db = DATABASE() AND state LIKE '%metadata lock'";
        until(async || !run(&database, waiting).await.unwrap().is_empty()).await;
        assert_eq!(run(&database, "SELECT CONCAT(COUNT(*)) FROM inventory_ledger").await.unwrap(), ["6"]);
        open.query_drop("COMMIT").await.unwrap();
    };
    let config = config(&database);
    assert_eq!(tokio::join!(migrate(&config), others).0.unwrap().from, 1);
    assert_whole(&Rig::on(database).await).await;
}

#[tokio::test]
async fn each_missing_privilege_is_named_while_version_1_still_works() {
    let database = version_1().await;
    let config = account(&database, "SELECT, INSERT, UPDATE, DELETE").await;
    let mut granted = Vec::new();
    while let Err(error) = migrate(&config).await {
        let Error::MissingGrant(grant) = error else { panic!("{error} after {granted:?}") };
        assert!(!granted.contains(&grant), "{grant} did not help");
        run(&database, "SELECT CONCAT(on_hand) FROM inventory_ledger").await.unwrap();
        run(&database, &grant).await.unwrap();
        granted.push(grant);
    }
    for privilege in ["CREATE VIEW", "ALTER", "CREATE ROUTINE"] {
        assert!(granted.iter().any(|grant| grant.contains(privilege)), "{privilege}: {granted:?}");
    }
    assert_whole(&Rig::on(database).await).await;
}

#[tokio::test]
async fn a_claim_that_needs_a_missing_procedure_says_to_migrate() {
    let rig = Rig::new().await;
    run(&rig.database, "DROP PROCEDURE claim_with_checks").await.unwrap();
    let mut connection = rig.connection().await;
    let mut transaction = connection.start_transaction(Default::default()).await.unwrap();
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("a")).await.unwrap_err(), Error::NotMigrated);
    transaction.rollback().await.unwrap();
    migrate(&config(&rig.database)).await.unwrap();
    assert_eq!(rig.order("a").await, "not_found");
}

#[tokio::test]
async fn what_a_dump_left_out_is_installed_again() {
    let rig = Rig::new().await;
    rig.set("hat", 2).await;
    assert_eq!(rig.reserve("a", "hat=1").await, "reserved");
    let damage =
        "DROP PROCEDURE claim_reservation; ALTER PROCEDURE restock COMMENT 'made by holdup 0'; DROP VIEW stock_levels";
    run(&rig.database, damage).await.unwrap();
    let mut connection = rig.connection().await;
    let mut transaction = connection.start_transaction(Default::default()).await.unwrap();
    assert_eq!(rig.shop.claim_in(&mut transaction, &id("a")).await.unwrap_err(), Error::NotMigrated);
    transaction.rollback().await.unwrap();

    let config = config(&rig.database);
    assert_eq!(migration_sql(&config).await.unwrap().script.matches("CREATE PROCEDURE").count(), 2);
    assert_eq!(migrate(&config).await.unwrap(), Migrated { from: 2, to: 2 });
    assert_eq!([rig.order("a").await, rig.restock("refund", "hat", 3).await], ["ok", "ok"]);
    assert_eq!(rig.number("SELECT available FROM stock_levels").await, 4);
}

#[tokio::test]
async fn an_applications_own_view_or_procedure_stops_the_upgrade_before_any_change() {
    for (name, sql) in [
        ("stock_levels", "CREATE VIEW stock_levels AS SELECT 1 AS mine"),
        ("stock_levels", "CREATE TABLE stock_levels (mine INT)"),
        ("restock", "CREATE PROCEDURE restock() DO 1"),
    ] {
        let database = version_1().await;
        run(&database, sql).await.unwrap();
        let tables = run(&database, "SHOW TABLES").await.unwrap();
        assert_eq!(migrate(&config(&database)).await.unwrap_err(), Error::ForeignTable(name.into()));
        assert_eq!(run(&database, "SHOW TABLES").await.unwrap(), tables);
    }
}

#[tokio::test]
async fn the_trigger_of_the_old_recipe_stops_the_upgrade() {
    let database = version_1().await;
    let sql = "CREATE TABLE products (quantity INT); CREATE TRIGGER copy BEFORE UPDATE ON products FOR EACH ROW \
               SET NEW.quantity = (SELECT on_hand FROM inventory_ledger LIMIT 1)";
    run(&database, sql).await.unwrap();
    assert_eq!(migrate(&config(&database)).await.unwrap_err(), Error::OutdatedTrigger("copy".into()));
    run(&database, "DROP TRIGGER copy").await.unwrap();
    assert_whole(&Rig::on(database).await).await;
}

#[tokio::test]
async fn the_view_that_a_failed_restore_leaves_and_an_emptied_table_are_mended() {
    let rig = Rig::new().await;
    rig.set("hat", 7).await;
    let damage =
        "CREATE OR REPLACE VIEW stock_levels AS SELECT 1 AS item, 1 AS available; DELETE FROM inventory_rollout";
    run(&rig.database, damage).await.unwrap();
    assert_eq!(rig.restock("refund", "hat", 1).await, "inconsistent");
    migrate(&config(&rig.database)).await.unwrap();
    assert_eq!(rig.restock("refund", "hat", 1).await, "ok");
    assert_eq!(rig.number("SELECT available FROM stock_levels").await, 8);
}

#[tokio::test]
async fn a_procedure_is_not_dropped_by_an_account_that_could_not_replace_it() {
    let rig = Rig::new().await;
    run(&rig.database, "ALTER PROCEDURE claim_reservation COMMENT 'made by holdup 0'").await.unwrap();
    let config = account(&rig.database, "SELECT, INSERT, UPDATE, DELETE, ALTER ROUTINE").await;
    let error = migrate(&config).await.unwrap_err();
    assert!(error.to_string().contains("GRANT CREATE ROUTINE"), "{error}");
    assert_eq!(rig.order("none").await, "not_found");
}
