//! What is shown, and what each key does to it.

use holdup_proxy::stats::{Report, Stats, TagRow};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::columns::COLUMNS;
use super::feed::{Reading, Window};

const PAGE_ROWS: isize = 10;

pub(super) enum Reaction {
    Redraw,
    Refetch,
    Quit,
}

pub(super) struct Screen {
    pub(super) stats: Stats,
    /// With its tags in the order shown.
    pub(super) report: Report,
    pub(super) trouble: Option<String>,
    pub(super) window: Window,
    pub(super) is_paused: bool,
    /// An index into [`COLUMNS`], or `None` for the name.
    pub(super) sorted_by: Option<usize>,
    pub(super) is_reversed: bool,
    /// By name, so that it follows the tag as rows change places. Until a key moves it, it is the first row.
    chosen: Option<String>,
    pub(super) is_drilled_down: bool,
}

impl Screen {
    pub(super) fn new(stats: Stats) -> Self {
        Self {
            report: (&stats).into(),
            stats,
            trouble: None,
            window: Window::LastMinute,
            is_paused: false,
            sorted_by: Some(0),
            is_reversed: false,
            chosen: None,
            is_drilled_down: false,
        }
    }

    pub(super) fn update(&mut self, reading: Reading) {
        let consequence = if reading.stats.is_some() { "Its figures are missing" } else { "These figures are old" };
        self.trouble = reading.trouble.map(|trouble| format!("{consequence}: {trouble}"));
        if let Some(stats) = reading.stats {
            (self.report, self.stats) = ((&stats).into(), stats);
            self.sort();
        }
    }

    pub(super) fn chosen_tag(&self) -> Option<&str> {
        self.chosen.as_deref().or_else(|| Some(&self.report.tags.first()?.conn_tag))
    }

    pub(super) fn chosen_row(&self) -> Option<usize> {
        self.report.tags.iter().position(|tag| Some(&*tag.conn_tag) == self.chosen_tag())
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> Reaction {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Reaction::Quit,
            KeyCode::Char('q') => return Reaction::Quit,
            KeyCode::Char('w') => {
                (self.window, self.is_paused) = (self.window.next(), false);
                return Reaction::Refetch;
            }
            KeyCode::Char(' ' | 'p') => self.is_paused ^= true,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-PAGE_ROWS),
            KeyCode::PageDown => self.step(PAGE_ROWS),
            KeyCode::Home => self.step(isize::MIN),
            KeyCode::End => self.step(isize::MAX),
            KeyCode::Left | KeyCode::Char('<') => {
                self.sorted_by = self.sorted_by.unwrap_or(COLUMNS.len()).checked_sub(1)
            }
            KeyCode::Right | KeyCode::Char('>' | 's') => {
                self.sorted_by =
                    Some(self.sorted_by.map_or(0, |column| column + 1)).filter(|next| *next < COLUMNS.len());
            }
            KeyCode::Char('r') => self.is_reversed ^= true,
            KeyCode::Enter => {
                self.chosen = self.chosen_tag().map(str::to_owned);
                self.is_drilled_down = !self.is_drilled_down && self.chosen.is_some();
            }
            KeyCode::Esc | KeyCode::Backspace => self.is_drilled_down = false,
            _ => {}
        }
        self.sort();
        Reaction::Redraw
    }

    fn step(&mut self, rows: isize) {
        let Some(last) = self.report.tags.len().checked_sub(1) else { return };
        let row = self.chosen_row().map_or(0, |row| row.saturating_add_signed(rows).min(last));
        self.chosen = Some(self.report.tags[row].conn_tag.clone());
    }

    fn sort(&mut self) {
        let window = self.report.window_seconds;
        let value = |tag: &TagRow| self.sorted_by.map_or(0.0, |column| (COLUMNS[column].value)(tag, window));
        self.report.tags.sort_by(|first, second| {
            let order = value(second).total_cmp(&value(first)).then_with(|| first.conn_tag.cmp(&second.conn_tag));
            if self.is_reversed { order.reverse() } else { order }
        });
    }
}
