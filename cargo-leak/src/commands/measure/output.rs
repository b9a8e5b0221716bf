//! What `cargo leak measure` prints: tables, answers or JSON.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use leak_cache::{RULED_OUT, UNDECIDED};
use leak_check::{Exhibit, Outcome, Verdict};
use serde_json::{Value, json};

use crate::checks::{Ran, Test};
use crate::report::text;

/// The version of the JSON.
const SCHEMA: u32 = 1;
/// The length of the longest bar, and of the longest label.
const BAR: f64 = 40.0;
const LABEL: usize = 60;

/// One function, cache and observer.
pub struct Cell {
    /// With its opt-level and CPU level, where several were asked for.
    function: String,
    setting: BTreeMap<String, String>,
    outcome: Outcome,
    seconds: f64,
}

impl Cell {
    pub fn new(test: &Test, Ran { outcome, setting }: Ran, time: Duration) -> Self {
        let (function, _) = test.group.rsplit_once("::").unwrap_or_default();
        let function = function.to_owned() + &test.name[test.group.len()..];
        Self { function, setting, outcome, seconds: time.as_secs_f64() }
    }

    pub fn is_measured(&self) -> bool {
        self.outcome.verdict == Verdict::Holds
    }

    fn get(&self, key: &str) -> &str {
        self.setting.get(key).map_or("", String::as_str)
    }

    fn figure(&self) -> String {
        match self.outcome.bits.filter(|_| self.is_measured()) {
            Some(bits) => text::bits(bits).trim_end_matches(" bits").into(),
            None => self.outcome.verdict.name().into(),
        }
    }

    /// Why it has no figure.
    fn complaint(&self) -> Option<String> {
        let finding = self
            .outcome
            .findings
            .first()
            .map(|finding| format!("{}: {}", finding.message, finding.detail));
        self.outcome.reason.clone().or(finding)
    }

    fn histograms(&self) -> impl Iterator<Item = (&str, &[(String, f64)])> {
        self.outcome.exhibits.iter().filter_map(|exhibit| match exhibit {
            Exhibit::Histogram { title, bars } => Some((title.as_str(), &bars[..])),
            _ => None,
        })
    }

    /// For an answer: each secret byte, with how many of its values are ruled out, and how many undecided.
    fn bytes(&self) -> Option<Vec<(&str, u32, u32)>> {
        let [ruled_out, undecided] = [RULED_OUT, UNDECIDED]
            .map(|wanted| self.histograms().find(|(title, _)| *title == wanted));
        let bytes = ruled_out?.1.iter().zip(undecided?.1);
        Some(
            bytes
                .map(|((name, ruled_out), (_, undecided))| {
                    (name.as_str(), *ruled_out as u32, *undecided as u32)
                })
                .collect(),
        )
    }
}

/// Rows as columns, the first to the left and the others to the right.
fn columns(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|text| text.chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width));
    let line = |row: &Vec<String>| {
        let cell = |(column, (text, width)): (usize, (&String, &usize))| match column {
            0 => format!("  {text:<width$}"),
            _ => format!("  {text:>width$}"),
        };
        String::from_iter(row.iter().zip(&widths).enumerate().map(cell)).trim_end().to_owned()
            + "\n"
    };
    rows.iter().map(line).collect()
}

/// The different values of something, in the order in which they come.
fn distinct<T: PartialEq>(values: impl Iterator<Item = T>) -> Vec<T> {
    values.fold(Vec::new(), |mut known, value| {
        if !known.contains(&value) {
            known.push(value);
        }
        known
    })
}

/// A table of bits for each function, with a row for each cache and a column for each observer.
pub fn tables(cells: &[Cell], with_histograms: bool) -> String {
    let mut out = String::new();
    for function in distinct(cells.iter().map(|cell| &cell.function)) {
        let cells = Vec::from_iter(cells.iter().filter(|cell| cell.function == *function));
        let [caches, observers] =
            ["cache", "observer"].map(|key| distinct(cells.iter().map(|cell| cell.get(key))));
        let _ = writeln!(
            out,
            "{function}, in bits (accesses {}, layout {})",
            cells[0].get("accesses"),
            cells[0].get("layout")
        );
        let mut rows =
            vec![Vec::from_iter(["cache"].iter().chain(&observers).map(|title| title.to_string()))];
        rows.extend(caches.iter().map(|cache| {
            let at = |observer: &&str| {
                cells
                    .iter()
                    .find(|cell| cell.get("cache") == *cache && cell.get("observer") == *observer)
            };
            [cache.to_string()]
                .into_iter()
                .chain(observers.iter().filter_map(at).map(|cell| cell.figure()))
                .collect()
        }));
        out += &columns(&rows);
        // The number of observations is the figure over again.
        let notes = cells
            .iter()
            .flat_map(|cell| &cell.outcome.notes)
            .filter(|note| !note.starts_with("the secrets give"));
        for remark in
            distinct(cells.iter().filter_map(|cell| cell.complaint()).chain(notes.cloned()))
        {
            let _ = writeln!(out, "  note: {remark}");
        }
        if let [cell] = cells[..] {
            cell.outcome
                .labels
                .iter()
                .for_each(|label| _ = writeln!(out, "  {}: {}", label.location, label.text));
        }
        for cell in cells.iter().filter(|_| with_histograms) {
            for (title, bars) in cell.histograms() {
                let _ =
                    writeln!(out, "\n  {} on {}: {title}", cell.get("observer"), cell.get("cache"));
                let most = bars.iter().map(|(_, count)| *count).fold(1.0, f64::max);
                let rows = Vec::from_iter(bars.iter().map(|(label, count)| {
                    vec![label.chars().take(LABEL).collect(), count.to_string()]
                }));
                for (row, (_, count)) in columns(&rows).lines().zip(bars) {
                    let _ = writeln!(
                        out,
                        "  {row} {}",
                        "#".repeat((BAR * count / most).ceil() as usize)
                    );
                }
            }
        }
        out.push('\n');
    }
    text::inert(out.trim_end()) + "\n"
}

/// What each observation gives away.
pub fn answers(cells: &[Cell]) -> String {
    let mut out = String::new();
    for cell in cells {
        let _ =
            write!(out, "{}, {} on {}: ", cell.function, cell.get("observer"), cell.get("cache"));
        let _ = match cell.complaint() {
            Some(complaint) => writeln!(out, "{complaint}"),
            None => writeln!(out, "this observation leaks {} bits", cell.figure()),
        };
        cell.outcome.notes.iter().for_each(|note| _ = writeln!(out, "  note: {note}"));
        if let Some(bytes) = cell.bytes() {
            let shown = if bytes.iter().any(|(.., undecided)| *undecided > 0) { 3 } else { 2 };
            let titles = ["secret byte", RULED_OUT, UNDECIDED].map(String::from);
            let rows = bytes.iter().map(|(name, ruled_out, undecided)| {
                [name.to_string(), ruled_out.to_string(), undecided.to_string()]
            });
            out += &columns(&Vec::from_iter(
                [titles].into_iter().chain(rows).map(|row| row[..shown].to_vec()),
            ));
        }
        out.push('\n');
    }
    text::inert(out.trim_end()) + "\n"
}

pub fn json(cells: &[Cell]) -> Result<String> {
    let entry = |cell: &Cell| {
        let Outcome { bits, notes, labels, .. } = &cell.outcome;
        let lines = labels.iter().map(|label| json!({ "file": label.location.file, "line": label.location.line, "text": label.text }));
        let mut entry = json!({
            "function": cell.function,
            "setting": cell.setting,
            "bits": bits.filter(|_| cell.is_measured()),
            "error": cell.complaint(),
            "notes": notes,
            "lines": Vec::from_iter(lines),
            "seconds": cell.seconds,
        });
        if let Some(bytes) = cell.bytes() {
            let byte = |(name, ruled_out, undecided)| json!({ "name": name, "ruled_out": ruled_out, "undecided": undecided });
            entry["bytes"] = bytes.into_iter().map(byte).collect();
        } else if let Some((title, bars)) = cell.histograms().next() {
            let bars = bars.iter().map(|(observation, count)| json!({ "observation": observation, "secrets": *count as u64 }));
            entry["histogram"] = json!({ "title": title, "bars": Vec::from_iter(bars) });
        }
        entry
    };
    let measurements: Value = cells.iter().map(entry).collect();
    Ok(serde_json::to_string_pretty(&json!({ "schema": SCHEMA, "measurements": measurements }))?
        + "\n")
}
