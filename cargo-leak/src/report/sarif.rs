//! SARIF 2.1.0: a result for each finding, and for each failure that has none.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Check, Finding, Report, Site};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SarifResult<'a> {
    rule_id: &'a str,
    level: &'static str,
    message: Message,
    locations: Vec<Location<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    related_locations: Vec<Location<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suppressions: Option<Value>,
    properties: Properties<'a>,
}

#[derive(Serialize)]
struct Message {
    text: String,
}

#[derive(Serialize)]
struct Properties<'a> {
    check: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Location<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    physical_location: Physical<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<Message>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Physical<'a> {
    artifact_location: Artifact<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    region: Option<Region>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Artifact<'a> {
    uri: String,
    uri_base_id: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Region {
    start_line: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_column: Option<u32>,
}

pub fn render(report: &Report) -> Result<String> {
    let mut results = Vec::new();
    for check in report.checks.iter().filter(|check| !check.ok || check.accepted) {
        let findings = check.findings.iter().filter(|_| !check.expect_leak);
        results.extend(findings.map(|finding| of_finding(report, check, finding)));
        results.extend(check.complaint().map(|complaint| SarifResult {
            rule_id: check.verdict.name(),
            level: if check.ok { "note" } else { "error" },
            message: message(&format!("{}: {complaint}", check.name)),
            locations: Vec::from_iter(location(report, &check.declared)),
            related_locations: Vec::new(),
            suppressions: check.accepted.then(suppressions),
            properties: Properties { check: &check.name },
        }));
    }
    let rules = BTreeSet::from_iter(results.iter().map(|result| result.rule_id));
    let rules = Vec::from_iter(
        rules.iter().map(|id| json!({ "id": id, "properties": { "tags": ["security"] } })),
    );

    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Run<'a> {
        tool: Value,
        column_kind: &'a str,
        results: &'a [SarifResult<'a>],
    }
    #[derive(Serialize)]
    struct Log<'a> {
        #[serde(rename = "$schema")]
        schema: &'a str,
        version: &'a str,
        runs: [Run<'a>; 1],
    }
    let tool =
        json!({ "driver": { "name": "cargo-leak", "version": report.version, "rules": rules } });
    let schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
    let run = Run { tool, column_kind: "unicodeCodePoints", results: &results };
    Ok(serde_json::to_string(&Log { schema, version: "2.1.0", runs: [run] })? + "\n")
}

fn of_finding<'a>(report: &Report, check: &'a Check, finding: &'a Finding) -> SarifResult<'a> {
    let frames = finding.frames.iter().map(|frame| (&frame.site, &frame.function));
    let related = finding.labels.iter().map(|label| (&label.site, &label.text)).chain(frames);
    let related = related.enumerate().filter_map(|(id, (site, text))| {
        Some(Location { id: Some(id), message: Some(message(text)), ..location(report, site)? })
    });
    let lines = [format!("{}: {}", check.name, finding.headline()), finding.detail.clone()];
    let lines = lines.into_iter().chain(finding.notes.clone()).chain(finding.help.clone());
    SarifResult {
        rule_id: &finding.kind,
        level: if finding.accepted { "note" } else { "error" },
        message: message(&Vec::from_iter(lines.filter(|line| !line.is_empty())).join("\n")),
        locations: Vec::from_iter(location(report, finding.own_site().unwrap_or(&check.declared))),
        related_locations: related.collect(),
        suppressions: finding.accepted.then(suppressions),
        properties: Properties { check: &check.name },
    }
}

fn suppressions() -> Value {
    json!([{ "kind": "external", "justification": "accepted in leak-baseline.toml" }])
}

/// In a message, `[text](target)` would be a link.
fn message(text: &str) -> Message {
    Message { text: text.replace("](", "]\u{2060}(") }
}

fn location(report: &Report, site: &Site) -> Option<Location<'static>> {
    let file = site.file.as_ref()?;
    let (prefix, uri_base_id) =
        if site.external { ("", "DEPENDENCIES") } else { (&*report.workspace, "%SRCROOT%") };
    let path = prefix.bytes().chain(file.trim_start_matches('/').bytes());
    let uri = path.map(|byte| match byte {
        b'/' | b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    });
    let region = site
        .line
        .filter(|&line| line > 0)
        .map(|start_line| Region { start_line, start_column: site.column });
    let physical_location =
        Physical { artifact_location: Artifact { uri: uri.collect(), uri_base_id }, region };
    Some(Location { id: None, physical_location, message: None })
}
