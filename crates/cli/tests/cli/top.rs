//! `holdup top` on a pseudo-terminal.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::rig::{Ran, eventually, holdup};
use crate::watched::{HOSTILE_TAG_SHOWN, Watched};

struct Top {
    child: Box<dyn Child + Send + Sync>,
    keyboard: Box<dyn Write + Send>,
    terminal: Arc<Mutex<vt100::Parser>>,
    pty: Box<dyn MasterPty + Send>,
}

fn size(rows: u16, cols: u16) -> PtySize {
    PtySize { rows, cols, ..PtySize::default() }
}

impl Top {
    fn start(proxy: &Watched) -> Self {
        let pty = native_pty_system().openpty(size(30, 120)).unwrap();
        let mut command = CommandBuilder::new(env!("CARGO_BIN_EXE_holdup"));
        command.env_clear();
        command.args(["top", "--interval=0.1", "--from", &proxy.http.to_string()]);
        let terminal = Arc::new(Mutex::new(vt100::Parser::new(30.try_into().unwrap(), 120.try_into().unwrap(), 0)));
        let (mut output, fed) = (pty.master.try_clone_reader().unwrap(), Arc::clone(&terminal));
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                fed.lock().unwrap().process(&buffer[..count]);
            }
        });
        let child = pty.slave.spawn_command(command).unwrap();
        Self { child, keyboard: pty.master.take_writer().unwrap(), terminal, pty: pty.master }
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits until the screen has these texts, in this order.
    #[track_caller]
    fn shows(&self, texts: &[&str]) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let screen = self.terminal.lock().unwrap().screen().contents();
            if texts.iter().try_fold(&*screen, |rest, text| Some(rest.split_once(text)?.1)).is_some() {
                return;
            }
            assert!(Instant::now() < deadline, "{texts:?} are not on the screen:\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = self.child.kill();
        }
    }
}

#[test]
fn it_sorts_drills_down_and_outlives_its_proxy() {
    let proxy = Watched::start();
    let mut top = Top::start(&proxy);
    let held = match proxy.held_seconds("pay") {
        seconds @ 1.0.. => format!("{seconds:.1} s"),
        seconds => format!("{:.0} ms", seconds * 1000.0),
    };
    top.shows(&[
        "last minute",
        "conns▼",
        "pay",
        "browse",
        "Findings",
        "pay: Idle inside",
        "INSERT INTO orders VALUES (...)",
    ]);
    top.shows(&[HOSTILE_TAG_SHOWN]);
    top.press("\r").shows(&[
        "pay",
        "Hold lengths",
        &format!("held {held}"),
        "1 holds",
        "Statements",
        "COMMIT",
        "Longest holds",
        "ended",
    ]);
    top.press("\r\x1b[D").shows(&["conn_tag▲", "browse", "pay", HOSTILE_TAG_SHOWN]);
    top.press("r").shows(&["conn_tag▼", HOSTILE_TAG_SHOWN, "pay", "browse"]);
    top.press("j\r").shows(&["browse", "3 reads"]);
    top.press("w").shows(&["live", "It held nothing in this window."]);
    top.press("w").shows(&["since the start", "3 reads"]);

    proxy.process.stop("TERM");
    top.shows(&["These figures are old", "3 reads"]);
    for (rows, columns) in [(1, 1), (3, 15), (30, 120)] {
        top.pty.resize(size(rows, columns)).unwrap();
        top.press("\r");
        thread::sleep(Duration::from_millis(100));
    }
    assert!(top.press("q").child.wait().unwrap().success());
    eventually(|| !top.terminal.lock().unwrap().screen().alternate_screen());
}

#[test]
fn without_a_terminal_it_points_to_report() {
    Ran::of(holdup().arg("top")).assert_error(2, "holdup report");
}
