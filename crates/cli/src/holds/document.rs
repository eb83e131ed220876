//! Paragraphs, lists and tables, for a terminal or as Markdown.

use std::fmt::{self, Display};

use crate::output::Table;
use crate::text::printable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    Markdown,
}

/// Other people's text must pass through [`Document::quote`].
pub(crate) struct Document {
    style: Style,
    blocks: Vec<String>,
}

impl Document {
    pub(crate) fn new(style: Style) -> Self {
        Self { style, blocks: Vec::new() }
    }

    /// In Markdown it is a code span, the one place where nothing becomes a link or a mention.
    pub(crate) fn quote(&self, text: &str) -> String {
        let text = printable(text);
        if self.style == Style::Plain || text.is_empty() {
            return text.into_owned();
        }
        let fence = "`".repeat(text.split(|character| character != '`').map(str::len).max().unwrap_or(0) + 1);
        let padding = if fence.len() > 1 { " " } else { "" };
        format!("{fence}{padding}{text}{padding}{fence}")
    }

    pub(crate) fn heading(&mut self, text: impl Display) {
        self.blocks.push(if self.style == Style::Plain { format!("{text}:") } else { format!("### {text}") });
    }

    pub(crate) fn paragraph(&mut self, text: impl Display) {
        self.blocks.push(text.to_string());
    }

    /// A numbered list, whose items have a line for each of their parts.
    pub(crate) fn list(&mut self, items: &[Vec<String>]) {
        let next_line = if self.style == Style::Plain { "\n" } else { "\\\n" };
        let item = |(lines, number): (&Vec<String>, usize)| {
            let marker = format!("{number}. ");
            marker.clone() + &lines.join(&format!("{next_line}{}", " ".repeat(marker.len())))
        };
        self.blocks.push(items.iter().zip(1..).map(item).collect::<Vec<_>>().join("\n"));
    }

    /// A heading that starts with `>` aligns its column to the right.
    pub(crate) fn table(&mut self, headings: &[&str], rows: &[Vec<String>]) {
        self.blocks.push(match self.style {
            Style::Plain => {
                let mut table = Table::new(headings);
                rows.iter().for_each(|row| table.row(&row.iter().map(|cell| cell as _).collect::<Vec<_>>()));
                table.to_string()
            }
            Style::Markdown => {
                let names = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned());
                let rules = headings.iter().map(|heading| if heading.starts_with('>') { "--:" } else { "---" }.into());
                let head = [names.collect(), rules.collect()];
                let line = |row: &Vec<String>| format!("| {} |", row.iter().map(cell).collect::<Vec<_>>().join(" | "));
                head.iter().chain(rows).map(line).collect::<Vec<_>>().join("\n")
            }
        });
    }
}

/// A bar ends a cell even inside a code span, and a backslash before it would undo its escape.
fn cell(text: impl AsRef<str>) -> String {
    let text = text.as_ref();
    if text.contains('|') { text.replace('\\', r"\\").replace('|', r"\|") } else { text.to_owned() }
}

impl Display for Document {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.blocks.join("\n\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_cannot_be_left_from_a_cell() {
        let mut document = Document::new(Style::Markdown);
        let rows = ["@all <b>", "a|b", r"a\|b", "`x`` y", "\x1b\n"].map(|text| vec![document.quote(text)]);
        document.table(&[">tag"], &rows);
        let expected = ["tag", "--:", "`@all <b>`", r"`a\|b`", r"`a\\\|b`", "``` `x`` y ```", r"`\u{1b}\n`"];
        assert_eq!(document.to_string(), expected.map(|cell| format!("| {cell} |")).join("\n"));
    }
}
