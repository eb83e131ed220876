//! The proxy checks its own list, and MySQL must agree.

use holdup_throwaway_servers::Mysql;

use crate::client::Target;
use crate::rig::{Rig, as_remote, eventually, new_account, new_schema, pool_config, shell_text};

const PLAIN: [&str; 1] = ["--ssl-mode=DISABLED"];
const TLS: [&str; 1] = ["--ssl-mode=REQUIRED"];

fn refusal(target: &Target) -> Option<u16> {
    target.try_connect().err().map(|error| error.code)
}

#[test]
fn both_plugins_work_cold_with_and_without_tls() {
    let server = Mysql::builder().arg("--loose-mysql-native-password=ON").start().unwrap();
    let admin = new_schema(&server);
    for plugin in ["caching_sha2_password", "mysql_native_password"] {
        for (toml, options, has_tls) in [("", PLAIN, false), ("", TLS, true), ("backend_tls = 'always'", PLAIN, true)] {
            let rig = Rig::pool_for(&[&new_account(&admin, &format!("WITH {plugin}"), "")], 1, toml);
            let cipher = shell_text(&rig.proxied(), &options, "SHOW STATUS LIKE 'Ssl_cipher'").unwrap();
            assert_eq!(cipher != "Ssl_cipher", has_tls, "{plugin}, {options:?}, {toml}");
            for plugin in ["caching_sha2_password", "mysql_native_password"] {
                assert_eq!(refusal(&Target { plugin, ..rig.proxied() }), None);
                for password in ["wrong", ""] {
                    assert_eq!(refusal(&Target { plugin, password: password.into(), ..rig.proxied() }), Some(1045));
                }
            }
        }
    }
}

#[test]
fn passwords_go_to_a_remote_backend_only_over_verified_tls() {
    let server = Mysql::builder().start().unwrap();
    let (admin, remote) = (new_schema(&server), as_remote(&server));
    let (account, needs_tls) = (new_account(&admin, "", ""), new_account(&admin, "", "REQUIRE SSL"));
    let has_tls =
        |rig: &Rig| shell_text(&rig.proxied(), &PLAIN, "SHOW STATUS LIKE 'Ssl_cipher'").unwrap() != "Ssl_cipher";

    let unverified = Rig::pool_for(&[&account], 1, &remote);
    assert_eq!((refusal(&unverified.proxied()), unverified.get("/readyz").0), (Some(1429), 503));
    let logins = format!("SELECT COUNT(*) FROM performance_schema.users WHERE user = '{}'", account.user);
    assert_eq!(admin.connect().value(logins), "0");
    assert!(!has_tls(&Rig::pool_for(&[&account], 1, &format!("{remote}\nbackend_tls = 'like-client'"))));

    let trust = format!("{remote}\nbackend_ca = {:?}\nbackend_verify = 'ca'", server.data_dir().join("ca.pem"));
    let rig = Rig::pool_for(&[&account, &needs_tls], 2, &trust);
    assert!(has_tls(&rig));

    // The proxy's TLS does not let in a client that MySQL would refuse for having none.
    assert_eq!(refusal(&rig.via(&needs_tls)), Some(1045));
    assert_eq!(shell_text(&rig.via(&needs_tls), &TLS, "SELECT 1").unwrap(), "1");
    admin.connect().run("SET GLOBAL require_secure_transport = ON");
    eventually("the server's rule is seen", || refusal(&rig.proxied()) == Some(1045));
}

#[test]
fn what_mysql_would_refuse_is_refused() {
    let admin = new_schema(Mysql::shared().unwrap());
    let (account, needs_tls) = (new_account(&admin, "", ""), new_account(&admin, "", "REQUIRE SSL"));
    let outdated = Target { password: "not in MySQL".into(), ..new_account(&admin, "", "") };
    let rig = Rig::pool_for(&[&account, &needs_tls, &outdated], 2, "");
    assert_eq!(refusal(&rig.via(&admin)), Some(1045), "it is not listed");
    assert_eq!(refusal(&rig.via(&outdated)), Some(1045));
    assert_eq!(refusal(&Target { schema: Some("mysql".into()), ..rig.proxied() }), Some(1044));
    assert_eq!(shell_text(&rig.via(&needs_tls), &TLS, "SELECT 1").unwrap(), "1");
    assert_eq!(refusal(&rig.via(&needs_tls)), Some(1045));
}

#[test]
fn a_lock_or_a_new_password_in_mysql_stops_new_logins_and_a_reload_brings_them_back() {
    let rig = Rig::pooled(1, "");
    let (mut admin, mut old, user) = (rig.admin().connect(), rig.connect(), &rig.direct.user);
    admin.run(format!("ALTER USER {user} ACCOUNT LOCK"));
    // MySQL and MariaDB have different codes for it.
    let locked = refusal(&rig.direct);
    assert!(matches!(locked, Some(3118 | 4151)), "{locked:?}");
    eventually("the lock is seen", || refusal(&rig.proxied()) == locked);
    admin.run(format!("ALTER USER {user} IDENTIFIED BY 'new' ACCOUNT UNLOCK"));
    assert_eq!(refusal(&rig.proxied()), Some(1045));

    let renewed = Target { password: "new".into(), ..rig.direct.clone() };
    rig.proxy.reload(pool_config(&[&renewed], 1, "")).unwrap();
    assert_eq!((refusal(&rig.via(&renewed)), refusal(&rig.proxied())), (None, Some(1045)));
    assert_eq!(old.value("SELECT 1"), "1");
}

#[test]
fn users_share_the_pools_size_and_never_a_session() {
    let admin = new_schema(Mysql::shared().unwrap());
    let accounts = [new_account(&admin, "", ""), new_account(&admin, "", "")];
    let rig = Rig::pool_for(&[&accounts[0], &accounts[1]], 1, "");
    let mut clients = accounts.each_ref().map(|account| rig.via(account).connect());
    for index in [0, 1, 0, 1] {
        assert_eq!(clients[index].value("SELECT CURRENT_USER()"), format!("{}@%", accounts[index].user));
        assert_eq!(rig.pool().open, 1);
    }
    clients[0].change_user(&accounts[1]).unwrap();
    assert_eq!(clients[0].value("SELECT CURRENT_USER()"), format!("{}@%", accounts[1].user));
    assert_eq!(clients[0].change_user(&admin).unwrap_err().code, 1045);
    clients[0].expect_close();
}
