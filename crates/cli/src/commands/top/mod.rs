//! `holdup top`

mod columns;
mod draw;
mod feed;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use holdup_workload::CancellationToken;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};

use self::feed::Feed;
use self::screen::{Reaction, Screen};
use crate::context::Context;
use crate::failure::Failure;
use crate::holds::{Sources, Span, merged};
use crate::output::Status;
use crate::runtime;

/// How long a key is waited for before new figures and signals are looked at.
const TICK: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Seconds between refreshes
    #[arg(long, value_name = "N", default_value = "1", value_parser = super::seconds)]
    interval: Duration,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    if context.output.json || !io::stdout().is_terminal() {
        return Err(Failure::usage("top needs a terminal; `holdup report` prints the same figures"));
    }
    let sources = args.sources.resolve(context)?;
    let screen = Screen::new(merged(sources.fetch_all(Span::LastMinute)?));
    let feed = Feed::start(sources, args.interval, screen.window);
    // The runtime's own threads listen for signals while this one draws.
    runtime::all_cores(async {
        let stop = runtime::stop_signal()?;
        let shown = ratatui::try_init().and_then(|mut terminal| show(&mut terminal, screen, &feed, &stop));
        shown.and(ratatui::try_restore()).map_err(|error| Failure::failed(format!("cannot use the terminal: {error}")))
    })?;
    Ok(Status::Done)
}

fn show(terminal: &mut DefaultTerminal, mut screen: Screen, feed: &Feed, stop: &CancellationToken) -> io::Result<()> {
    let mut is_stale = true;
    while !stop.is_cancelled() {
        if let Some(reading) = feed.latest().filter(|reading| !screen.is_paused && reading.window == screen.window) {
            screen.update(reading);
            is_stale = true;
        }
        if std::mem::take(&mut is_stale) {
            terminal.draw(|frame| draw::draw(frame, &screen))?;
        }
        if event::poll(TICK)? {
            is_stale = true;
            let Event::Key(key) = event::read()? else { continue };
            match screen.press(key) {
                Reaction::Quit => break,
                Reaction::Refetch => feed.switch_to(screen.window),
                Reaction::Redraw => {}
            }
        }
    }
    Ok(())
}
