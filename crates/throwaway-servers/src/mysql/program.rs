//! What differs between server programs: how to make a data directory, and which options they take.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::{env, io};

use crate::Error;
use crate::sandbox::Sandbox;

/// Which server a program is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    /// MySQL 8.0 or later.
    Mysql,
    /// MariaDB 10.6 or later.
    Mariadb,
}

#[derive(Debug)]
pub(super) struct Program {
    pub(super) path: PathBuf,
    pub(super) flavor: Flavor,
}

impl Program {
    pub(super) fn from_environment() -> Result<Self, Error> {
        let path = PathBuf::from(env::var_os("MYSQLD").filter(|path| !path.is_empty()).ok_or(Error::NoProgram)?);
        let bad = |cause| Error::BadProgram { program: path.clone(), cause: Arc::new(cause) };
        let output = Command::new(&path).args(["--no-defaults", "--version"]).output().map_err(bad)?;
        let text = String::from_utf8_lossy(&output.stdout);
        let (_, version) = text.split_once(" Ver ").ok_or_else(|| bad(io::Error::other("it is not a MySQL server")))?;
        let flavor = if version.contains("MariaDB") { Flavor::Mariadb } else { Flavor::Mysql };
        Ok(Self { flavor, path })
    }

    pub(super) fn initialize(&self, sandbox: &mut Sandbox) -> Result<(), Error> {
        let mut args = location_args(sandbox.directory())?;
        match self.flavor {
            Flavor::Mysql => {
                args.extend(
                    ["--initialize-insecure", "--skip-log-bin", "--innodb-flush-method=nosync"].map(Into::into),
                );
                sandbox.run(self.path.as_os_str(), &args)
            }
            Flavor::Mariadb => {
                args.extend(["--skip-test-db", "--skip-name-resolve"].map(Into::into));
                args.push("--auth-root-authentication-method=normal".into());
                sandbox.run(self.mariadb_installer().as_os_str(), &args)
            }
        }
    }

    pub(super) fn serve_args(&self, home: &Path, durable: bool) -> Result<Vec<OsString>, Error> {
        let mut args = location_args(home)?;
        args.extend([option("socket", &home.join("socket")), option("pid-file", &home.join("pid"))]);
        args.push(option("init-file", &home.join(super::INIT_FILE)));
        args.extend(
            [
                "--bind-address=127.0.0.1",
                "--skip-name-resolve",
                "--character-set-server=utf8mb4",
                "--log-bin=binlog",
                "--server-id=1",
                "--binlog-format=ROW",
                "--log-bin-trust-function-creators=1",
                "--max-connections=3000",
                // MySQL's defaults, which MariaDB does not share.
                "--max-allowed-packet=64M",
                "--performance-schema=ON",
            ]
            .map(Into::into),
        );
        if self.flavor == Flavor::Mysql {
            args.extend(["--loose-mysqlx=OFF", "--collation-server=utf8mb4_0900_ai_ci"].map(Into::into));
        }
        if durable {
            args.extend(["--innodb-flush-log-at-trx-commit=1", "--sync-binlog=1"].map(Into::into));
            args.push("--innodb-buffer-pool-size=1G".into());
            if self.flavor == Flavor::Mysql {
                // With few cores, log threads that spin take the CPU from the commits that they wait for.
                args.push("--innodb-log-spin-cpu-abs-lwm=100000".into());
            }
        } else {
            args.extend(["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"].map(Into::into));
            args.extend(["--innodb-doublewrite=0", "--innodb-flush-method=nosync"].map(Into::into));
        }
        Ok(args)
    }

    /// Packages put the installer in `bin`, whether the server is in `bin` or `sbin`. Tarballs put it in `scripts`.
    fn mariadb_installer(&self) -> PathBuf {
        const NAME: &str = "mariadb-install-db";
        let prefix = self.path.parent().and_then(Path::parent);
        let beside = prefix.into_iter().flat_map(|prefix| ["bin", "scripts"].map(|dir| prefix.join(dir).join(NAME)));
        beside.into_iter().find(|path| path.exists()).unwrap_or_else(|| NAME.into())
    }
}

fn location_args(home: &Path) -> io::Result<Vec<OsString>> {
    // A private tmpdir, because a starting MariaDB deletes other servers' temporary tables from a shared one.
    let mut args = vec!["--no-defaults".into(), option("datadir", &home.join(super::DATA)), option("tmpdir", home)];
    let running_as_root = fs::metadata(home)?.uid() == 0;
    if running_as_root {
        args.push("--user=root".into());
    }
    Ok(args)
}

fn option(name: &str, path: &Path) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(path);
    option
}
