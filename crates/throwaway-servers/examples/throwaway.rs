//! A throwaway server for tests in other languages: prints its URL, and serves until standard input closes.
//!
//! Runs the program that `MYSQLD` names, and passes the arguments on to it.

use std::{env, io};

use holdup_throwaway_servers::{Mysql, MysqlBuilder};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let server = env::args_os().skip(1).fold(Mysql::builder(), MysqlBuilder::arg).start()?;
    println!("{}", server.url());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
