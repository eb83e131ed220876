//! Logins through the proxy: MySQL decides, whatever the plugin and whichever leg has TLS.

use std::fs;
use std::net::TcpStream;

use holdup_throwaway_servers::Mysql;

use crate::client::Target;
use crate::rig::{Rig, as_remote, config, eventually, new_account, new_schema, shell_text};

const PLAIN: [&str; 2] = ["--ssl-mode=DISABLED", "--get-server-public-key"];
const TLS: [&str; 1] = ["--ssl-mode=REQUIRED"];
const BACKEND_HAS_TLS: &str =
    "SELECT variable_value <> '' FROM performance_schema.session_status WHERE variable_name = 'Ssl_cipher'";

/// The proxy's RSA key is made during a login, which can take many seconds without optimisation.
const TIME_FOR_A_KEY: &str = "login_timeout = '1m'";

#[test]
fn every_plugin_works_cold_and_warm_with_tls_on_either_leg() {
    for (toml, options, backend_tls) in [
        ("", &PLAIN[..], "0"),
        ("", &TLS, "1"),
        ("backend_tls = 'always'", &PLAIN, "1"),
        ("backend_tls = 'always'", &TLS, "1"),
    ] {
        let rig = Rig::session(&format!("{toml}\n{TIME_FOR_A_KEY}"));
        for plugin in ["caching_sha2_password", "sha256_password"] {
            let account = rig.via(&new_account(&rig.direct, &format!("WITH {plugin}"), ""));
            let wrong = Target { password: "wrong".into(), ..account.clone() };
            for cache in ["cold", "warm"] {
                let case = format!("{plugin}, {cache}, {options:?}, {toml}");
                assert!(shell_text(&wrong, options, "DO 1").unwrap_err().starts_with("ERROR 1045 (28000)"), "{case}");
                assert_eq!(shell_text(&account, options, BACKEND_HAS_TLS), Ok(backend_tls.into()), "{case}");
            }
        }
    }
}

#[test]
fn the_user_can_change_to_one_that_the_cache_does_not_know() {
    for toml in ["", "backend_tls = 'always'"] {
        let rig = Rig::session(&format!("{toml}\n{TIME_FOR_A_KEY}"));
        let account = new_account(&rig.direct, "", "");
        let mut client = Target { plugin: "mysql_native_password", ..rig.proxied() }.connect();
        client.change_user(&account).unwrap();
        assert_eq!(client.value("SELECT CURRENT_USER() /* conn_tag:changed */"), format!("{}@%", account.user));
        rig.settled("changed", 1);
        assert_eq!(client.change_user(&Target { password: "wrong".into(), ..account }).unwrap_err().code, 1045);
    }
}

#[test]
fn an_account_that_requires_tls_gets_in_only_with_it() {
    let rig = Rig::session("");
    let account = rig.via(&new_account(&rig.direct, "", "REQUIRE SSL"));
    assert_eq!(shell_text(&account, &TLS, "SELECT 1").unwrap(), "1");
    assert_eq!(account.try_connect().err().unwrap().code, 1045);
}

#[test]
fn an_account_that_requires_a_client_certificate_is_told_why_it_fails() {
    let (rig, files) = (Rig::session(""), Mysql::shared().unwrap().data_dir());
    let account = new_account(&rig.direct, "", "REQUIRE X509");
    let options = ["cert", "key"].map(|kind| format!("--ssl-{kind}={}/client-{kind}.pem", files.display()));
    let options = options.each_ref().map(String::as_str);
    assert_eq!(shell_text(&account, &options, "SELECT 1").unwrap(), "1");
    assert!(shell_text(&rig.via(&account), &options, "SELECT 1").unwrap_err().contains("client certificate"));
}

#[test]
fn the_backends_certificate_is_checked_as_the_settings_say() {
    let folder = tempfile::tempdir().unwrap();
    let stranger = folder.path().join("stranger.pem");
    fs::write(&stranger, rcgen::generate_simple_self_signed(["other".into()]).unwrap().cert.pem()).unwrap();
    let own = Mysql::shared().unwrap().data_dir().join("ca.pem");
    for (toml, accepted) in [
        (format!("backend_ca = {own:?}\nbackend_verify = 'ca'"), true),
        (format!("backend_ca = {stranger:?}\nbackend_verify = 'ca'"), false),
        // MySQL's generated certificate names no host, and no public authority issued it.
        (format!("backend_ca = {own:?}"), false),
        ("backend_verify = 'identity'".into(), false),
    ] {
        let rig = Rig::session(&format!("backend_tls = 'always'\n{toml}"));
        match rig.proxied().try_connect() {
            Ok(_) => assert!(accepted, "{toml}"),
            Err(error) => assert!(!accepted && error.to_string().contains("`backend_ca`"), "{toml}: {error}"),
        }
    }
}

#[test]
fn a_backend_that_would_fail_tls_clients_is_not_ready_until_its_authority_is_given() {
    let server = Mysql::shared().unwrap();
    let rig = Rig::session(&as_remote(server));
    let (status, reason) = rig.get("/readyz");
    assert!(status == 503 && reason.contains("`backend_ca`") && reason.contains("`backend_verify`"), "{reason}");
    assert!(shell_text(&rig.proxied(), &TLS, "SELECT 1").unwrap_err().starts_with("ERROR 1429"));
    assert_eq!(shell_text(&rig.proxied(), &PLAIN, "SELECT 1").unwrap(), "1");

    let trust = format!("backend_ca = {:?}\nbackend_verify = 'ca'", server.data_dir().join("ca.pem"));
    rig.proxy.reload(config(rig.direct.address, &format!("{}\n{trust}", as_remote(server)))).unwrap();
    assert_eq!(rig.get("/readyz").0, 200);
    assert_eq!(shell_text(&rig.proxied(), &TLS, "SELECT 1").unwrap(), "1");
}

#[test]
fn a_self_signed_backend_is_trusted_when_given_and_otherwise_left_without_a_broken_handshake() {
    let folder = tempfile::tempdir().unwrap();
    let (cert, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let (mut params, pair) =
        (rcgen::CertificateParams::new(["localhost".into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    fs::write(&cert, params.self_signed(&pair).unwrap().pem()).unwrap();
    fs::write(&key, pair.serialize_pem()).unwrap();
    let files =
        Mysql::builder().arg(format!("--ssl-cert={}", cert.display())).arg(format!("--ssl-key={}", key.display()));
    let server = files.start().unwrap();
    let direct = new_schema(&server);
    let trusting = Rig::on(direct.clone(), &format!("{}\nbackend_ca = {cert:?}", as_remote(&server)));
    assert_eq!(shell_text(&trusting.proxied(), &TLS, BACKEND_HAS_TLS).unwrap(), "1");

    // MySQL blocks a host for handshakes that break off. Logins that fail do not count.
    let mut admin = direct.connect();
    let mut raised = |errors: &str| {
        let table = "performance_schema.events_errors_summary_global_by_error";
        admin.value(format!("SELECT SUM(sum_error_raised) FROM {table} WHERE error_name RLIKE '{errors}'"))
    };
    // MySQL gives an unknown user a plugin at random, which may be one that is not loaded.
    let (broken, denied) = ("^ER_(HANDSHAKE|NET_READ)_ERROR$", "^ER_(ACCESS_DENIED_ERROR|PLUGIN_IS_NOT_LOADED)$");
    let before = (raised(broken), raised(denied).parse::<u32>().unwrap());
    let wary = Rig::on(direct.clone(), &as_remote(&server));
    for options in [&TLS[..], &[TLS[0], "--database=mysql"]] {
        assert!(shell_text(&wary.proxied(), options, "DO 1").unwrap_err().contains("`backend_ca`"));
    }
    eventually("both logins have failed", || raised(denied) == (before.1 + 2).to_string());
    assert_eq!(raised(broken), before.0);
}

#[test]
fn a_client_can_verify_the_proxys_own_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let (cert, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let issue = || {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(&cert, issued.cert.pem()).unwrap();
        fs::write(&key, issued.signing_key.serialize_pem()).unwrap();
    };
    issue();
    let toml = format!("tls_cert = {cert:?}\ntls_key = {key:?}");
    let rig = Rig::session(&toml);
    let trust = format!("--ssl-ca={}", cert.display());
    let verified = || shell_text(&rig.proxied(), &["--ssl-mode=VERIFY_IDENTITY", &trust], "SELECT 1");
    assert_eq!(verified().unwrap(), "1");

    issue();
    assert!(verified().is_err());
    rig.proxy.reload(config(rig.direct.address, &toml)).unwrap();
    assert_eq!(verified().unwrap(), "1");
}

#[test]
fn a_server_without_tls_and_with_native_passwords_is_served_as_it_is() {
    let server = Mysql::builder().arg("--tls-version=").arg("--loose-mysql-native-password=ON").start().unwrap();
    let direct = new_schema(&server);
    let rig = Rig::on(direct.clone(), "");
    let native = rig.via(&new_account(&direct, "WITH mysql_native_password", ""));
    assert_eq!(shell_text(&native, &["--ssl-mode=PREFERRED"], "SELECT 1").unwrap(), "1");
    assert!(shell_text(&native, &TLS, "SELECT 1").unwrap_err().contains("server doesn't support it"));
    let strict = Rig::on(direct.clone(), "backend_tls = 'always'");
    assert!(strict.proxied().try_connect().err().unwrap().to_string().contains("`backend_tls`"));
    let pooled = Rig::pool_for(&[&direct], 1, &as_remote(&server));
    assert!(pooled.proxied().try_connect().err().unwrap().to_string().contains("`backend_tls`"));
    assert_eq!((strict.get("/readyz").0, pooled.get("/readyz").0, rig.get("/readyz").0), (503, 503, 200));

    // MySQL blocks a host after too many logins that break off, but not for logins that fail.
    let mut admin = direct.connect();
    let mut raised = |error: &str| {
        admin.value(format!(
            "SELECT sum_error_raised FROM performance_schema.events_errors_summary_global_by_error WHERE error_name = '{error}'"
        ))
    };
    let before = (raised("ER_HANDSHAKE_ERROR"), raised("ER_NET_READ_ERROR"));
    let accepted = rig.proxy.stats().clients_accepted;
    for _ in 0..5 {
        drop(TcpStream::connect(rig.proxy.address()).unwrap());
    }
    eventually("the health checks have ended", || {
        let stats = rig.proxy.stats();
        stats.clients_accepted == accepted + 5 && stats.clients == 0
    });
    assert_eq!((raised("ER_HANDSHAKE_ERROR"), raised("ER_NET_READ_ERROR")), before);
    drop(TcpStream::connect(direct.address).unwrap());
    eventually("a direct hang-up is counted", || (raised("ER_HANDSHAKE_ERROR"), raised("ER_NET_READ_ERROR")) != before);
}

#[test]
fn the_backend_may_be_a_host_name() {
    let rig = Rig::session(&format!("backend = 'localhost:{}'", Mysql::shared().unwrap().port()));
    assert_eq!(shell_text(&rig.proxied(), &TLS, "SELECT 1").unwrap(), "1");
}
