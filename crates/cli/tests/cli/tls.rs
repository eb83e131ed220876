use holdup_throwaway_servers::Mysql;

use crate::rig::{Ran, holdup};

#[test]
fn the_servers_certificate_is_verified() {
    let server = Mysql::builder().arg("--require-secure-transport=ON").start().unwrap();
    let ca_of = |server: &Mysql| server.data_dir().join("ca.pem").display().to_string();
    let (own_ca, other_ca) = (ca_of(&server), ca_of(Mysql::shared().unwrap()));
    let migrate = |parameters: &str| {
        Ran::of(holdup().args(["--json", "migrate"]).env("HOLDUP_URL", format!("{}?{parameters}", server.url())))
    };

    assert_eq!(migrate(&format!("ssl-mode=verify_ca&ssl-ca={own_ca}")).json()["outcome"], "ok");
    migrate(&format!("ssl-mode=verify_ca&ssl-ca={other_ca}")).assert_error(1, "certificate");
    // MySQL's generated certificate names no host.
    migrate(&format!("ssl-ca={own_ca}")).assert_error(1, "certificate");
    migrate("ssl-mode=disabled").assert_error(1, "insecure transport");

    let demo = |ca: &str| {
        let url = format!("{}?ssl-mode=verify_ca&ssl-ca={ca}", server.url());
        Ran::of(holdup().args(["--json", "demo", "--seconds", "0.1", "--url", &url]))
    };
    assert_eq!(demo(&own_ca).json()["outcome"], "ok");
    demo(&other_ca).assert_error(1, "certificate");
}
