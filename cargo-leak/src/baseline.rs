//! `leak-baseline.toml`: the findings that a project has accepted for now.
//!
//! A finding is known by its kind, subject, file and the text of its line. So it survives moved
//! lines and rebuilt code, while a second leak in the same function is new.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use leak_check::{Bits, Outcome, Verdict};
use serde::Deserialize;
use similar::TextDiff;

use crate::checks::{Plan, Test};
use crate::config::Source;
use crate::report::{Check, Finding};
use crate::{console, files};

pub const FILE_NAME: &str = "leak-baseline.toml";
const VERSION: i64 = 1;
const HEADER: &str =
    "# The findings that are accepted for now. `cargo leak accept` writes this file; commit it.\n";

#[derive(Default)]
pub struct Baseline {
    path: PathBuf,
    entries: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    #[expect(dead_code, reason = "it is read first, on its own")]
    version: i64,
    #[serde(default)]
    check: BTreeMap<String, Entry>,
}

/// What is accepted of one check.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    /// Its package's, at the time. Under others, the check may rightly not exist.
    features: Vec<String>,
    bits: Option<Bits>,
    findings: Vec<Accepted>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    subject: String,
    kind: String,
    /// Without a dependency's version.
    #[serde(default)]
    file: String,
    /// Its line, without comment or indentation.
    #[serde(default)]
    code: String,
    #[serde(default)]
    speculative: bool,
    /// How many lines have this text and leak so, if more than one.
    lines: Option<NonZeroUsize>,
}

impl Accepted {
    fn new(finding: &Finding) -> Self {
        let file = finding.site.file.as_deref().unwrap_or_default();
        let code = finding.site.text().unwrap_or_default().split(" //").next().unwrap_or_default();
        Self {
            subject: finding.subject.clone(),
            kind: finding.kind.clone(),
            file: if finding.site.external { without_version(file) } else { file.into() },
            code: Vec::from_iter(code.split_whitespace()).join(" "),
            speculative: finding.speculative,
            lines: None,
        }
    }
}

/// `hex/src/lib.rs` for `hex-0.4.3/src/lib.rs`.
fn without_version(file: &str) -> String {
    let Some((folder, rest)) = file.split_once('/') else { return file.into() };
    let mut dashes = folder.match_indices('-').map(|(index, _)| index);
    let version =
        dashes.find(|index| folder[index + 1..].parse::<cargo_metadata::semver::Version>().is_ok());
    format!("{}/{rest}", &folder[..version.unwrap_or(folder.len())])
}

impl Entry {
    fn new(check: &Check, features: &[String]) -> Self {
        let mut lines = BTreeMap::<_, BTreeSet<_>>::new();
        for finding in &check.findings {
            lines.entry(Accepted::new(finding)).or_default().insert(finding.site.line);
        }
        let counted = lines.into_iter().map(|(accepted, lines)| Accepted {
            lines: NonZeroUsize::new(lines.len()).filter(|count| count.get() > 1),
            ..accepted
        });
        Self { features: features.into(), bits: check.bits, findings: counted.collect() }
    }

    /// Whether `now` has just these findings, and no more bits.
    fn covers(&self, now: &Self) -> bool {
        // Decimal text keeps a float exactly; the slack is for another machine's `log2`.
        let within = |then: Bits, now: Bits| {
            now.lower <= then.lower + 1e-9 && now.upper <= then.upper + 1e-9
        };
        self.findings == now.findings
            && now.bits.is_none_or(|now| self.bits.is_some_and(|then| within(then, now)))
    }

    /// Its keys, with one finding a line.
    fn toml(&self) -> String {
        let mut text = String::new();
        if !self.features.is_empty() {
            let features = Vec::from_iter(self.features.iter().map(|feature| quoted(feature)));
            let _ = writeln!(text, "features = [{}]", features.join(", "));
        }
        if let Some(Bits { lower, upper }) = self.bits {
            let _ = writeln!(text, "bits = {{ lower = {lower:?}, upper = {upper:?} }}");
        }
        text += "findings = [\n";
        for Accepted { subject, kind, file, code, speculative, lines } in &self.findings {
            let strings = [("subject", subject), ("kind", kind), ("file", file), ("code", code)];
            let strings =
                strings.into_iter().filter(|(key, value)| !value.is_empty() || *key == "subject");
            let mut fields =
                Vec::from_iter(strings.map(|(key, value)| format!("{key} = {}", quoted(value))));
            fields.extend(speculative.then(|| "speculative = true".into()));
            fields.extend(lines.map(|lines| format!("lines = {lines}")));
            let _ = writeln!(text, "    {{ {} }},", fields.join(", "));
        }
        text + "]\n"
    }
}

/// A TOML string on one line. Each of JSON's escapes is TOML's too, which also forbids DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

impl Baseline {
    /// The baseline at the project's root, which is empty if there is no file.
    pub fn read(root: &Path) -> Result<Self> {
        let path = root.join(FILE_NAME);
        let Some(source) = Source::read(&path, root)? else {
            return Ok(Self { path, ..Self::default() });
        };
        let mut offset = 0;
        for line in source.text.split_inclusive('\n') {
            if ["<<<<<<<", "=======", ">>>>>>>"].iter().any(|marker| line.starts_with(marker)) {
                let message = "the baseline has merge-conflict markers";
                let help = "keep either side, then run `cargo leak accept`";
                return Err(console::diagnostic(
                    message,
                    &source.location(offset..offset),
                    Some(help),
                ));
            }
            offset += line.len();
        }
        #[derive(Deserialize)]
        struct Versioned {
            version: Option<i64>,
        }
        files::check_version(source.parse::<Versioned>()?.version, VERSION)
            .with_context(|| format!("cannot use `{FILE_NAME}`"))?;
        let mut entries = source.parse::<Stored>()?.check;
        entries.values_mut().for_each(|entry| entry.findings.sort());
        Ok(Self { path, entries })
    }

    /// Passes a check that has just its accepted findings, and fails one that has others.
    pub fn judge(&self, check: &mut Check) {
        let Some(then) = self.entries.get(&check.name).filter(|_| check.reason.is_none()) else {
            return;
        };
        let now = Self::wanted(check, &then.features);
        if now.as_ref().is_some_and(|now| then.covers(now)) {
            (check.ok, check.accepted) = (true, true);
        } else {
            let (before, after) = (then.toml(), now.as_ref().map(Entry::toml).unwrap_or_default());
            let diff = TextDiff::from_lines(&before, &after);
            let changes = diff.iter_all_changes().filter(|c| c.tag() != similar::ChangeTag::Equal);
            check.baseline_diff =
                Some(changes.map(|change| format!("{}{change}", change.tag())).collect());
            check.ok = false;
        }
        let now = now.iter().flat_map(|now| &now.findings);
        let kept = now.filter(|accepted| then.findings.binary_search(accepted).is_ok());
        let kept =
            BTreeSet::from_iter(kept.map(|accepted| Accepted { lines: None, ..accepted.clone() }));
        let same_bits = check.accepted || check.bits.is_none();
        for finding in &mut check.findings {
            finding.accepted = same_bits && kept.contains(&Accepted::new(finding));
        }
    }

    /// The entry that would accept a settled check, if it needs one.
    fn wanted(check: &Check, features: &[String]) -> Option<Entry> {
        (check.verdict == Verdict::Violated && !check.expect_leak)
            .then(|| Entry::new(check, features))
    }

    /// The names of the entries whose checks no longer exist.
    pub fn orphans(&self, plan: &Plan) -> Vec<String> {
        let planned = BTreeSet::from_iter(plan.tests.iter().map(|test| &test.name));
        let orphans = self.entries.iter().filter(|(name, entry)| {
            let covers = |(prefix, features): &(String, _)| {
                name.starts_with(prefix) && entry.features == *features
            };
            !planned.contains(name) && plan.complete.iter().any(covers)
        });
        orphans.map(|(name, _)| name.clone()).collect()
    }

    /// A failing test for each of those.
    pub fn orphan_tests(&self, plan: &Plan) -> Vec<Test> {
        let reason = format!(
            "`{FILE_NAME}` has this check, which no longer exists; run `cargo leak accept`"
        );
        let tests = self.orphans(plan).into_iter().map(|name| {
            let kind = match name.split_once("::") {
                Some((kind @ ("rtl" | "cpu"), _)) => kind,
                _ if self.entries[&name].bits.is_some() => "cache",
                _ => "contract",
            };
            Test::new(kind, name.clone(), Outcome::error(&reason))
        });
        tests.collect()
    }

    /// Records a check's findings, or that it has none. One that is not settled keeps its entry.
    pub fn accept(&mut self, check: &Check, features: &[String]) {
        if check.reason.is_none() {
            match Self::wanted(check, features) {
                Some(entry) => self.entries.insert(check.name.clone(), entry),
                None => self.entries.remove(&check.name),
            };
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.entries.remove(name);
    }

    pub fn toml(&self) -> String {
        let entries = self.entries.iter();
        let entries =
            entries.map(|(name, entry)| format!("\n[check.{}]\n{}", quoted(name), entry.toml()));
        format!("{HEADER}version = {VERSION}\n{}", String::from_iter(entries))
    }

    pub fn write(&self) -> Result<()> {
        files::replace(&self.path, self.toml().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dependencys_version_is_no_part_of_a_finding() {
        assert_eq!(without_version("hex-0.4.3/src/lib.rs"), "hex/src/lib.rs");
        assert_eq!(without_version("sha-1-0.11.0-rc.2/src/a-1.0.0/b.rs"), "sha-1/src/a-1.0.0/b.rs");
        assert_eq!(without_version("ip-2/rtl/top.sv"), "ip-2/rtl/top.sv");
    }

    #[test]
    fn any_text_survives_quoting() {
        let text = "\"a\\b\"\n\t'''\0\x1b\x7f é\u{2028}";
        let table: toml::Table = format!("key = {}", quoted(text)).parse().unwrap();
        assert_eq!(table["key"].as_str(), Some(text));
    }
}
