//! Reads the proxies on a thread of its own, so that a slow one delays no key.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use holdup_proxy::stats::Stats;

use crate::holds::{Sources, Span, merged};

/// The live window spans this many refreshes.
const LIVE_READINGS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Window {
    LastMinute,
    Live,
    SinceStart,
}

impl Window {
    pub(super) fn next(self) -> Self {
        match self {
            Self::LastMinute => Self::Live,
            Self::Live => Self::SinceStart,
            Self::SinceStart => Self::LastMinute,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::LastMinute => "last minute",
            Self::Live => "live",
            Self::SinceStart => "since the start",
        }
    }
}

pub(super) struct Reading {
    pub(super) window: Window,
    /// The sum of the proxies that answered, if any did.
    pub(super) stats: Option<Stats>,
    /// Why one did not.
    pub(super) trouble: Option<String>,
}

pub(super) struct Feed {
    wishes: Sender<Window>,
    readings: Receiver<Reading>,
}

impl Feed {
    pub(super) fn start(sources: Sources, interval: Duration, mut window: Window) -> Self {
        let ((wishes, wished), (sender, readings)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || {
            let mut past = VecDeque::new();
            loop {
                match wished.recv_timeout(interval) {
                    Ok(wish) => (window, past) = (wish, VecDeque::new()),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                let _ = sender.send(read(&sources, window, &mut past));
            }
        });
        Self { wishes, readings }
    }

    pub(super) fn switch_to(&self, window: Window) {
        let _ = self.wishes.send(window);
    }

    pub(super) fn latest(&self) -> Option<Reading> {
        self.readings.try_iter().last()
    }
}

/// `past` has each proxy's earlier answers, the oldest first.
fn read(sources: &Sources, window: Window, past: &mut VecDeque<Vec<Option<Stats>>>) -> Reading {
    let answers = sources.fetch(if window == Window::LastMinute { Span::LastMinute } else { Span::SinceStart });
    let trouble = answers.iter().find_map(|answer| answer.as_ref().err().map(ToString::to_string));
    let mut windows: Vec<_> = answers.into_iter().map(Result::ok).collect();
    if window == Window::Live {
        let since_oldest = |(proxy, now): (usize, &Option<Stats>)| {
            Some(now.as_ref()?.since(past.iter().find_map(|answers| answers[proxy].as_ref())?))
        };
        let live = windows.iter().enumerate().map(since_oldest).collect();
        past.push_back(std::mem::replace(&mut windows, live));
        past.drain(..past.len().saturating_sub(LIVE_READINGS));
    }
    let stats = windows.iter().any(Option::is_some).then(|| merged(windows.into_iter().flatten()));
    Reading { window, stats, trouble }
}
