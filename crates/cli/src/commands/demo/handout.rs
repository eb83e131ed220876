//! The commands that the demo prints for a second terminal. They take the login from private files, so that no
//! password is shown or lands in a shell's history.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs, io};

use holdup_core::Config;
use holdup_throwaway_servers::PrivateDir;
use holdup_workload::shop::SPARE_ITEM;

use crate::failure::Failure;

pub(super) struct Handout {
    commands: Vec<String>,
    _files: PrivateDir,
}

impl Handout {
    pub(super) fn write(url: &str, shop: &Config, http: SocketAddr, stats_sql: SocketAddr) -> Result<Self, Failure> {
        Self::write_in(PrivateDir::new()?, url, shop, http, stats_sql)
            .map_err(|error| Failure::failed(format!("cannot write a temporary file: {error}")))
    }

    fn write_in(
        files: PrivateDir,
        url: &str,
        shop: &Config,
        http: SocketAddr,
        stats_sql: SocketAddr,
    ) -> io::Result<Self> {
        let (for_mysql, for_holdup) = (files.path().join("my.cnf"), files.path().join("holdup.toml"));
        fs::write(&for_mysql, option_file(shop))?;
        let prefix = shop.table_prefix.as_str();
        let settings = toml::toml! {
            [database]
            url = url
            table_prefix = prefix
        };
        fs::write(&for_holdup, settings.to_string())?;

        // HOLDUP_URL would override the config file, and may name a real shop.
        let (program, mysql) = (quoted(&env::current_exe()?), quoted(&mysql_shell()));
        let holdup = format!("HOLDUP_URL= {program} --config {}", quoted(&for_holdup));
        let commands = vec![
            format!("{program} top --from {http}"),
            format!("{program} report --from {http} --last-minute"),
            format!(
                "{mysql} --no-defaults -h {} -P {} -E -e 'SELECT * FROM findings LIMIT 1'",
                stats_sql.ip(),
                stats_sql.port()
            ),
            format!("{mysql} --defaults-file={} --comments", quoted(&for_mysql)),
            format!("{holdup} reserve my-cart {SPARE_ITEM}=2"),
            format!("{holdup} check --from http://{http}"),
        ];
        Ok(Self { commands, _files: files })
    }
}

impl fmt::Display for Handout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "  {}", self.commands.join("\n  "))
    }
}

fn option_file(shop: &Config) -> String {
    let opts = shop.opts();
    let value =
        |text: Option<&str>| text.unwrap_or_default().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!(
        "[mysql]\nhost={}\nport={}\nuser=\"{}\"\npassword=\"{}\"\ndatabase=\"{}\"\n",
        opts.ip_or_hostname(),
        opts.tcp_port(),
        value(opts.user()),
        value(opts.pass()),
        value(opts.db_name()),
    )
}

/// A fetched shell lies beside the server program, and is not on the second terminal's PATH.
fn mysql_shell() -> PathBuf {
    let beside_server = env::var_os("MYSQLD").map(|server| Path::new(&server).with_file_name("mysql"));
    beside_server.filter(|shell| shell.is_absolute() && shell.exists()).unwrap_or_else(|| "mysql".into())
}

fn quoted(path: &Path) -> String {
    let path = path.to_string_lossy();
    let is_plain = path.chars().all(|character| character.is_alphanumeric() || "/._-".contains(character));
    if is_plain { path.into_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
