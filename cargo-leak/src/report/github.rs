//! GitHub Actions: annotations on source lines, and a job summary in Markdown.

use std::collections::BTreeMap;
use std::fmt::Write;

use leak_check::Verdict;

use super::{Check, Report, Site, text};

/// GitHub refuses a summary over 1 MiB.
const SUMMARY_LIMIT: usize = 900_000;
/// How many of a check's findings the summary lists.
const LISTED: usize = 20;

/// An `::error` command for each finding that fails the run.
pub fn annotations(report: &Report) -> String {
    let mut commands = String::new();
    let mut annotate = |check: &Check, site: &Site, message: &str| {
        let mut properties = vec![("title", check.name.clone())];
        if let Some(file) = &site.file {
            properties.push(("file", format!("{}{file}", report.workspace)));
            properties
                .extend(site.line.filter(|&line| line > 0).map(|line| ("line", line.to_string())));
            properties.extend(site.column.map(|column| ("col", column.to_string())));
        }
        let properties = properties.iter().map(|(key, value)| {
            format!("{key}={}", escape_command(value).replace(':', "%3A").replace(',', "%2C"))
        });
        let properties = Vec::from_iter(properties).join(",");
        let _ = writeln!(commands, "::error {properties}::{}", escape_command(message));
    };
    for check in report.checks.iter().filter(|check| !check.ok) {
        for finding in check.findings.iter().filter(|finding| !finding.accepted) {
            let lines = [finding.headline(), finding.detail.clone()]
                .into_iter()
                .chain(finding.help.clone());
            let site = finding.own_site().unwrap_or(&check.declared);
            annotate(check, site, &Vec::from_iter(lines).join("\n"));
        }
        if let Some(complaint) = check.complaint() {
            annotate(check, &check.declared, &complaint);
        }
    }
    commands
}

fn escape_command(text: &str) -> String {
    let text = text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    text.replace(char::is_control, "\u{fffd}")
}

pub fn summary(report: &Report) -> String {
    let failed = report.checks.iter().filter(|check| !check.ok).count();
    let total = text::count(report.checks.len(), "check");
    let mut page = match failed {
        0 => format!("## cargo-leak: none of {total} failed\n\n"),
        _ => format!("## cargo-leak: {failed} of {total} failed\n\n"),
    };
    let mut counts = BTreeMap::<_, usize>::new();
    for check in &report.checks {
        let remark = match check.evidence {
            _ if check.expect_leak => " (a control)".into(),
            _ if check.accepted => " (accepted)".into(),
            Some(evidence) => format!(" ({})", evidence.name()),
            None => String::new(),
        };
        *counts.entry(format!("{}{remark}", check.verdict.name())).or_default() += 1;
    }
    page += "| result | checks |\n|---|--:|\n";
    page.extend(counts.iter().map(|(result, count)| format!("| {result} | {count} |\n")));

    type Belongs = fn(&Check) -> bool;
    let sections: [(_, Belongs); _] = [
        ("Failed", |check| !check.ok),
        ("Accepted", |check| check.accepted),
        ("Skipped", |check| check.ok && check.verdict == Verdict::Skipped),
    ];
    for (title, belongs) in sections {
        for (index, check) in report.checks.iter().filter(|check| belongs(check)).enumerate() {
            if page.len() > SUMMARY_LIMIT {
                return page + "\nThe rest is in the full report.\n";
            } else if index == 0 {
                let _ = write!(page, "\n### {title}\n\n");
            }
            let _ = writeln!(page, "- {}: {}", code(&check.name), check.result());
            let findings = check.findings.iter().filter(|finding| check.ok || !finding.accepted);
            let lines =
                Vec::from_iter(check.complaint().into_iter().chain(findings.map(|f| f.headline())));
            page.extend(lines.iter().take(LISTED).map(|line| format!("  - {}\n", code(line))));
            if let more @ 1.. = lines.len().saturating_sub(LISTED) {
                let _ = writeln!(page, "  - and {more} more");
            }
        }
    }
    page
}

/// Text as code, in which GitHub finds no markup, link or mention. It is written with entities, so
/// that it is text to any Markdown renderer.
fn code(text: &str) -> String {
    let mut code = String::from("<code>");
    for character in text.chars().take(1000) {
        match character {
            '<' | '>' | '&' | '"' | '\\' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '!' | '`' => {
                let _ = write!(code, "&#{};", character as u32);
            }
            _ if character.is_control() => code.push(' '),
            _ => code.push(character),
        }
    }
    code + "</code>"
}
