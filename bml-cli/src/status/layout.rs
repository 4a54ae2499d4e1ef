//! Fits sections of rows to a screen.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// A cell that is wider pushes the rest of its own row aside, and not its whole column.
const WIDEST_COLUMN: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Screen {
    columns: usize,
    pub rows: usize,
    has_colour: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Heading,
    Trouble,
}

/// Its rows are in the order in which they matter, and their text is safe to print.
#[derive(Default)]
pub struct Section {
    /// The first cell names the section.
    pub heading: Vec<String>,
    pub rows: Vec<(Tone, Vec<String>)>,
    /// It gets its rows before the others do.
    pub is_urgent: bool,
}

impl Screen {
    pub fn fixed(columns: usize, rows: usize, is_terminal: bool) -> Self {
        let has_colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        Self {
            columns,
            rows,
            has_colour,
        }
    }

    pub fn endless(is_terminal: bool) -> Self {
        Self::fixed(usize::MAX, usize::MAX, is_terminal)
    }

    pub fn is_endless(self) -> bool {
        self.rows == usize::MAX
    }

    fn line(self, tone: Tone, text: &str) -> String {
        let mut text = text.trim_end().to_owned();
        if text.width() > self.columns {
            let mut width = 0;
            let is_over = |(_, c): &(usize, char)| {
                width += c.width().unwrap_or(0);
                width >= self.columns
            };
            text.truncate(
                text.char_indices()
                    .find(is_over)
                    .map_or(text.len(), |(at, _)| at),
            );
            text.push('>');
        }
        match tone {
            Tone::Heading if self.has_colour => format!("\x1b[1m{text}\x1b[m"),
            Tone::Trouble if self.has_colour => format!("\x1b[31m{text}\x1b[m"),
            _ => text,
        }
    }

    /// No more lines than the screen has. A section that is cut short says so.
    pub fn arrange(self, (tone, headline): (Tone, &str), sections: &[Section]) -> Vec<String> {
        let mut lines = vec![self.line(tone, headline)];
        let shares = shares(sections, self.rows.saturating_sub(1));
        for (section, share) in sections.iter().zip(shares).filter(|(_, share)| *share > 0) {
            let is_cut = share < section.rows.len();
            let shown = &section.rows[..share - usize::from(is_cut)];
            let indented = shown.iter().map(|(tone, cells)| (*tone, "  ", cells));
            let rows = Vec::from_iter(
                [(Tone::Heading, "", &section.heading)]
                    .into_iter()
                    .chain(indented),
            );
            lines.push(String::new());
            lines.extend(aligned(&rows).map(|(tone, text)| self.line(tone, &text)));
            if is_cut {
                let more = section.rows.len() - shown.len();
                lines.push(self.line(Tone::Plain, &format!("  and {more} more")));
            }
        }
        lines.truncate(self.rows);
        lines
    }
}

impl Section {
    pub fn new(heading: &[&str], is_urgent: bool) -> Self {
        let heading = heading.iter().map(|it| (*it).to_owned()).collect();
        Self {
            heading,
            rows: Vec::new(),
            is_urgent,
        }
    }

    /// With the empty line before it.
    pub fn height(&self) -> usize {
        if self.rows.is_empty() {
            0
        } else {
            self.rows.len() + 2
        }
    }
}

/// How many lines each section has below its heading. Every one gets a few before any gets many.
fn shares(sections: &[Section], mut left: usize) -> Vec<usize> {
    let mut shares = vec![0; sections.len()];
    for (urgent, other) in [
        (4, 0),
        (4, 3),
        (8, 4),
        (usize::MAX, 6),
        (usize::MAX, usize::MAX),
    ] {
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for (section, share) in sections.iter().zip(&mut shares) {
                let most = section
                    .rows
                    .len()
                    .min(if section.is_urgent { urgent } else { other });
                // One row is no use if it only says that there are more.
                let (step, frame) = if *share == 0 {
                    (most.min(2), 2)
                } else {
                    (1, 0)
                };
                if *share < most && step + frame <= left {
                    (*share, left, has_grown) = (*share + step, left - step - frame, true);
                }
            }
        }
    }
    shares
}

fn aligned<'a>(
    rows: &'a [(Tone, &str, &Vec<String>)],
) -> impl Iterator<Item = (Tone, String)> + 'a {
    let indented = |indent: &str, place: usize, cell: &str| {
        cell.width() + if place == 0 { indent.len() } else { 0 }
    };
    let mut widths = vec![0; rows.iter().map(|it| it.2.len()).max().unwrap_or(0)];
    for (_, indent, cells) in rows {
        for (place, cell) in cells.iter().enumerate().rev().skip(1) {
            widths[place] = indented(indent, place, cell)
                .min(WIDEST_COLUMN)
                .max(widths[place]);
        }
    }
    rows.iter().map(move |(tone, indent, cells)| {
        let mut text = (*indent).to_owned();
        for (place, cell) in cells.iter().enumerate() {
            let padding = widths[place].saturating_sub(indented(indent, place, cell));
            text.extend([cell, &*" ".repeat(padding + 2)]);
        }
        (*tone, text)
    })
}
