//! `holdup-conda-fetch PREFIX SPEC...` installs conda-forge packages into the directory PREFIX.
//!
//! `scripts/servers.sh` names the packages. The file `PREFIX/.complete` marks a finished installation.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, path};

use anyhow::{Context, Result, anyhow};
use rattler::install::{IndicatifReporter, Installer};
use rattler::package_cache::PackageCache;
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, RepoDataRecord, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};
use reqwest::Client;

#[tokio::main]
async fn main() -> ExitCode {
    match run().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("holdup-conda-fetch: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run() -> Result<()> {
    let mut args = env::args().skip(1);
    let prefix = path::absolute(args.next().context("usage: holdup-conda-fetch PREFIX SPEC...")?)?;
    let specs = args.map(|spec| MatchSpec::from_str(&spec, ParseStrictness::Lenient)).collect::<Result<Vec<_>, _>>()?;

    fs::create_dir_all(&prefix).with_context(|| format!("cannot create {}", prefix.display()))?;
    let lock = File::create(prefix.join(".lock"))?;
    lock.lock()?;
    let complete = prefix.join(".complete");
    if complete.exists() {
        return Ok(());
    }

    // Kept after a failure, so that the next run resumes.
    let downloads: PathBuf = prefix.join(".downloads");
    let client = client()?;
    eprintln!("Reading the conda-forge index");
    let packages = solve(specs, &client, &downloads).await?;

    let megabytes = packages.iter().filter_map(|package| package.package_record.size).sum::<u64>() / 1_000_000;
    eprintln!("Installing {} packages ({megabytes} MB) in {}", packages.len(), prefix.display());
    Installer::new()
        .with_download_client(client)
        .with_package_cache(PackageCache::new(downloads.join("packages")))
        .with_reporter(IndicatifReporter::builder().finish())
        .install(&prefix, packages)
        .await
        .context("cannot install from conda-forge")?;
    fs::remove_dir_all(downloads)?;
    File::create(complete)?;
    Ok(())
}

/// An HTTPS client that trusts the system's certificate store.
fn client() -> Result<Client> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which public downloads do not need")]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().map_err(|_| anyhow!("cannot set up TLS"))?;
    let builder = Client::builder().user_agent(env!("CARGO_PKG_NAME"));
    Ok(builder.connect_timeout(Duration::from_secs(30)).read_timeout(Duration::from_secs(120)).build()?)
}

async fn solve(specs: Vec<MatchSpec>, client: &Client, downloads: &Path) -> Result<Vec<RepoDataRecord>> {
    let channel = Channel::from_str("conda-forge", &ChannelConfig::default_with_root_dir(downloads.to_owned()))?;
    let platform = Subdir::current().context("conda-forge has no packages for this platform")?;
    let index = Gateway::builder()
        .with_client(client.clone())
        .with_cache_dir(downloads.join("index"))
        .finish()
        .query([channel], [platform, Subdir::NoArch], specs.clone())
        .recursive(true)
        .with_reporter(rattler_repodata_gateway::IndicatifReporter::builder().finish())
        .execute()
        .await
        .context("cannot read the conda-forge index")?;
    let system = VirtualPackages::detect(&VirtualPackageOverrides::from_env(), None)?;
    let task = SolverTask {
        specs,
        virtual_packages: system.into_generic_virtual_packages().collect(),
        ..SolverTask::from_iter(&index.repodata)
    };
    Ok(resolvo::Solver.solve(task).context("conda-forge has no matching packages for this system")?.records)
}
