//! The simulated shoppers, against a real server.
#![allow(clippy::unwrap_used)]

mod bench;
mod sale;
mod shop;

use holdup_throwaway_servers::{Database, Mysql};
use mysql_async::Conn;
use mysql_async::prelude::{FromRow, Queryable};

async fn database() -> Database {
    Mysql::shared().unwrap().create_database().await.unwrap()
}

async fn query<T: FromRow + Send + 'static>(database: &Database, sql: &str) -> Vec<T> {
    let mut connection = Conn::new(database.opts()).await.unwrap();
    let rows = connection.query(sql).await.unwrap();
    connection.disconnect().await.unwrap();
    rows
}

async fn tables(database: &Database) -> Vec<String> {
    query(database, "SHOW TABLES").await
}
