use crate::rig::{Rig, Running, eventually};

#[test]
fn migrate_comes_first_and_can_be_repeated() {
    let rig = Rig::empty();
    rig.run("stock show").assert_error(1, "holdup migrate");
    let first = rig.expect("migrate", "ok");
    assert_eq!(first["from"], 0);
    assert_eq!(rig.expect("migrate", "ok")["from"], first["to"]);
}

#[test]
fn a_sweep_marks_what_has_expired_and_prunes_what_is_old() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 1", "ok");
    rig.expect("reserve a pen=1 --ttl 20ms", "reserved");
    eventually(|| rig.expect("show a", "ok")["state"] == "expired");
    assert_eq!(rig.expect("sweep", "ok")["expired"], 1);
    rig.expect("show a", "ok");
    assert_eq!(rig.expect("sweep --keep 0s", "ok")["pruned"], 1);
    rig.expect("show a", "not_found");
}

#[test]
fn the_daemon_sweeps_until_it_is_told_to_stop() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 1", "ok");
    let mut daemon = Running::start(&mut rig.command(&["--json", "sweep", "--daemon", "--interval", "20ms"]));
    daemon.notes_until("sweeping");
    daemon.signal("HUP");
    rig.expect("reserve a pen=1 --ttl 20ms", "reserved");
    daemon.notes_until("1 expired");
    assert_eq!(daemon.stop("TERM").json()["expired"], 1);
}

#[test]
fn an_audit_finds_damage_and_repair_mends_it() {
    let rig = Rig::migrated();
    rig.expect("stock set pen 10", "ok");
    rig.expect("reserve a pen=1", "reserved");
    rig.expect("audit", "ok");
    rig.sql::<u8>("DELETE FROM reserved_quantities");
    assert!(!rig.expect("audit", "inconsistent")["problems"].as_array().unwrap().is_empty());
    assert!(!rig.expect("audit --repair", "ok")["repaired"].as_array().unwrap().is_empty());
    rig.expect("audit", "ok");
    assert_eq!(rig.levels("pen"), ["default 10/1/9"]);
}
