use serde_json::Value;

use crate::rig::{Rig, Running, eventually};

fn runs(rig: &Rig, options: &str) -> Vec<Value> {
    rig.expect(&format!("bench --seconds 0.2 {options}"), "ok")["runs"].as_array().unwrap().clone()
}

#[test]
fn every_strategy_is_measured_and_real_stock_is_left_alone() {
    let rig = Rig::migrated();
    rig.expect("stock set 00000 5", "ok");
    let tables = rig.tables();
    let runs = runs(
        &rig,
        &format!("--buyers 8 --server-pid {}", holdup_throwaway_servers::Mysql::shared().unwrap().pid().unwrap()),
    );
    assert_eq!(
        runs.iter().map(|run| &run["strategy"]).collect::<Vec<_>>(),
        ["quantity-row", "redis", "unit-rows", "holdup"]
    );
    for run in &runs {
        for figure in ["per_second", "p50_ms", "p99_ms", "hold_ms_per_op"] {
            assert!(run[figure].as_f64().unwrap() > 0.0, "{figure}: {run}");
        }
        assert!(run["server_cpu_ms_per_op"].is_f64() && run["oversold"] == 0, "{run}");
    }
    assert_eq!((rig.tables(), rig.levels("00000")), (tables, vec!["default 5/0/5".to_owned()]));
}

#[test]
fn buyers_in_several_processes_are_added_up() {
    for run in runs(&Rig::empty(), "--buyers 7 --processes 3 --strategy unit-rows,holdup") {
        let answers: u64 = run["by_second"].as_array().unwrap().iter().map(|count| count.as_u64().unwrap()).sum();
        assert!(answers >= 7 && run["operations"] == answers && run["undersold"] == 0, "{run}");
    }
}

#[test]
fn an_interrupted_run_drops_its_tables() {
    let rig = Rig::empty();
    let args = ["bench", "--seconds", "600", "--buyers", "2", "--processes", "2", "--phase", "order"];
    let bench = Running::start(&mut rig.command(&args));
    let has_orders =
        |table: &String| table.ends_with("_orders") && rig.sql::<u64>(&format!("SELECT COUNT(*) FROM {table}")) != [0];
    eventually(|| rig.tables().iter().any(has_orders));
    let ran = bench.stop("INT");
    assert!(ran.status == Some(1) && ran.stderr.contains("interrupted"), "{ran:?}");
    assert_eq!(rig.tables(), [""; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn its_own_server_commits_to_a_disk_though_the_temporary_directory_is_in_memory() {
    let mut command = crate::rig::holdup();
    command.args("--json bench --seconds 0.2 --buyers 2 --strategy quantity-row".split(' ')).env("TMPDIR", "/dev/shm");
    let ran = crate::rig::Ran::of(&mut command);
    assert_eq!(ran.json()["server"]["durable"], true);
    assert!(ran.stderr.contains("its data in /var/tmp/holdup-"), "{ran:?}");
}
