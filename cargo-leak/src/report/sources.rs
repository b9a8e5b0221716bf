//! Turns a runner's outcome into report entries: adds source excerpts, and drops this machine's paths.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};

use leak_check::Location;

use super::{Check, Excerpt, Finding, Frame, Label, Site};
use crate::checks::{Ran, Test};
use crate::files;

/// Lines before and after a finding's.
const CONTEXT: u32 = 2;
/// Characters of a line that are kept. Generated tables have very long ones.
const WIDTH: usize = 400;

pub struct Sources {
    root: PathBuf,
    lines: HashMap<PathBuf, Vec<String>>,
}

impl Sources {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), lines: HashMap::new() }
    }

    /// A test's entry, before it is judged.
    pub fn check(&mut self, test: &Test, Ran { outcome, setting }: Ran, seconds: f64) -> Check {
        Check {
            name: test.name.clone(),
            kind: test.kind.clone(),
            verdict: outcome.verdict,
            ok: false,
            evidence: outcome.evidence,
            seconds,
            bits: outcome.bits,
            findings: outcome.findings.into_iter().map(|finding| self.finding(finding)).collect(),
            accepted: false,
            baseline_diff: None,
            expect_leak: test.expect_leak,
            ignored: false,
            allowed: outcome.allowed,
            reason: outcome.reason.map(|reason| self.scrub(reason)),
            labels: self.labels(outcome.labels),
            notes: outcome.notes.into_iter().map(|note| self.scrub(note)).collect(),
            setting,
            declared: self.site(test.declared.as_ref(), None),
            exhibits: outcome.exhibits,
        }
    }

    pub fn finding(&mut self, finding: leak_check::Finding) -> Finding {
        let mut frames = finding.frames;
        // The markers' own frames say nothing to the user.
        frames.dedup_by(|outer, inner| {
            let ours = outer.function.starts_with("leak_test::");
            inner.inlined &= !ours || outer.inlined;
            ours
        });
        let frames = frames.into_iter().map(|frame| Frame {
            site: self.site(frame.location.as_ref(), None),
            function: frame.function,
            inlined: frame.inlined,
        });
        Finding {
            frames: frames.collect(),
            kind: finding.kind,
            subject: finding.subject,
            site: self.site(finding.location.as_ref(), Some(CONTEXT)),
            speculative: finding.speculative,
            message: self.scrub(finding.message),
            detail: self.scrub(finding.detail),
            accepted: false,
            labels: self.labels(finding.labels),
            notes: finding.notes.into_iter().map(|note| self.scrub(note)).collect(),
            help: finding.help,
            exhibits: finding.exhibits,
        }
    }

    fn labels(&mut self, labels: Vec<leak_check::Label>) -> Vec<Label> {
        let label = |label: leak_check::Label| Label {
            site: self.site(Some(&label.location), Some(0)),
            text: label.text,
        };
        labels.into_iter().map(label).collect()
    }

    /// With `context`, the site has its line, and that many on each side.
    pub fn site(&mut self, location: Option<&Location>, context: Option<u32>) -> Site {
        let Some(Location { file, line, column, path }) = location else { return Site::default() };
        let external = match path {
            Some(path) => Path::new(file).is_absolute() || self.root.join(file) != *path,
            None => true,
        };
        let source = path.as_ref().zip(context).and_then(|(path, context)| {
            let lines = self.lines.entry(path.clone()).or_insert_with(|| {
                let text = files::read_text(path, files::TEXT_LIMIT).unwrap_or_default();
                text.lines().map(|line| line.chars().take(WIDTH).collect()).collect()
            });
            lines.get(line.checked_sub(1)? as usize)?;
            let first_line = line.saturating_sub(context).max(1);
            let end = lines.len().min((line + context) as usize);
            Some(Excerpt { first_line, lines: lines[first_line as usize - 1..end].to_vec() })
        });
        let column = Some(*column).filter(|&column| column > 0);
        Site { file: Some(self.scrub(file.clone())), line: Some(*line), column, external, source }
    }

    /// Text without the workspace's path, or the user's home.
    fn scrub(&self, mut text: String) -> String {
        if text.contains('/') {
            for (folder, short) in [(Some(self.root.clone()), ""), (env::home_dir(), "~/")] {
                let Some(folder) = folder.filter(|folder| folder.parent().is_some()) else {
                    continue;
                };
                let long = folder.join("").display().to_string();
                // Only where a path starts: `/app/` is also the middle of `crates/app/src`.
                let starts = Vec::from_iter(text.match_indices(&long).map(|(start, _)| start));
                for start in starts.into_iter().rev() {
                    if !text[..start].ends_with(|c: char| c.is_alphanumeric() || "._-".contains(c))
                    {
                        text.replace_range(start..start + long.len(), short);
                    }
                }
            }
        }
        text
    }
}
