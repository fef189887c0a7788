//! Text for people: colour that says how things stand, tables, and short figures.
//!
//! Text is always styled. [`show`] drops the styles unless a terminal wants them.

use std::fmt::Display;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use anyhow::Context;
use jiff::SignedDuration;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

const WIDTH: usize = 100;

#[derive(clap::Args)]
pub struct Output {
    /// The form of the output
    #[arg(
        short = 'o',
        long = "output",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub format: OutputFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
}

/// Prints styled text. A reader that has gone, such as `head`, is no failure.
pub fn show(text: &str) -> anyhow::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn unstyled(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// Messages quote brokers' logs, which must not get to drive the terminal.
pub fn paint(style: Style, text: impl Display) -> String {
    let text = text.to_string().replace(char::is_control, " ");
    format!("{style}{text}{style:#}")
}

/// Lines in which each column is as wide as its widest cell.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let width = |cell: &String| unstyled(cell).chars().count();
    let widest = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(width)
            .max()
    };
    let widths: Vec<_> = (0..).map_while(widest).collect();
    let line = |row: &Vec<String>| {
        let padded = row
            .iter()
            .zip(&widths)
            .map(|(cell, wanted)| format!("{cell}{}", " ".repeat(wanted - width(cell) + 2)));
        format!("{indent}{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn heading(titles: &[&str]) -> Vec<String> {
    titles.iter().map(|title| paint(DIM, title)).collect()
}

/// `text` after `lead`, with its later lines under its first.
pub fn hanging(lead: &str, text: &str) -> String {
    let margin = unstyled(lead).chars().count();
    let (mut lines, mut column) = (lead.to_owned(), margin);
    let text = text.replace(char::is_control, " ");
    for word in text.split_whitespace() {
        let length = word.chars().count();
        if column > margin && column + 1 + length > WIDTH {
            lines += &format!("\n{}", " ".repeat(margin));
            column = margin;
        } else if column > margin {
            lines.push(' ');
            column += 1;
        }
        lines += word;
        column += length;
    }
    lines + "\n"
}

/// A length of time in one unit, as kubectl writes an age.
pub fn age(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
