//! A check's entry as text that reads like rustc's.

use std::fmt::Write;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};
use leak_check::{Bits, Verdict};

use super::{Check, Finding, Label, Site};
use crate::baseline;

/// How many of a check's findings are shown with their source. The others get a line each.
const IN_FULL: usize = 8;
/// How many callers are shown.
const FRAMES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Plain,
    /// With ANSI escapes, which `anstream` removes where they are not wanted.
    Coloured,
}

impl Style {
    fn render(self, group: Group) -> String {
        let renderer = if self == Self::Plain { Renderer::plain() } else { Renderer::styled() };
        renderer.render(&[group]) + "\n"
    }
}

/// Bounds, rounded outwards.
pub fn bits(Bits { lower, upper }: Bits) -> String {
    let (low, high) = ((lower * 100.0).floor() / 100.0, (upper * 100.0).ceil() / 100.0);
    if lower == upper { format!("{high} bits") } else { format!("{low} to {high} bits") }
}

/// Users' text, such that it cannot steer a terminal or be read as a CI runner's command.
pub fn inert(text: &str) -> String {
    let visible =
        |c: char| if c.is_control() && !matches!(c, '\n' | '\t') { '\u{fffd}' } else { c };
    let lines = text.lines().map(|line| {
        let guard = if line.trim_start().starts_with("::") { "> " } else { "" };
        guard.chars().chain(line.chars().map(visible)).collect::<String>()
    });
    Vec::from_iter(lines).join("\n").replace("##[", "## [")
}

/// Likewise, for a name or a path, which takes one line.
pub fn inert_line(text: &str) -> String {
    inert(&text.replace('\n', " "))
}

/// All that there is to say about a check.
pub fn check(check: &Check, style: Style) -> String {
    let mut text = String::new();
    // Beside new findings, the accepted ones are noise.
    let shown = Vec::from_iter(check.findings.iter().filter(|f| check.ok || !f.accepted));
    let level = if check.ok { Level::WARNING } else { Level::ERROR };
    for shown in shown.iter().take(IN_FULL) {
        text += &(finding(shown, level.clone(), style) + "\n");
    }
    if let Some(rest @ [_, ..]) = shown.get(IN_FULL..) {
        let _ = writeln!(text, "{} more, in full with `--html FILE`:", rest.len());
        for finding in rest {
            let _ = writeln!(text, "    {}", inert(&finding.headline()));
        }
        text.push('\n');
    }

    let title = match check.complaint() {
        Some(complaint) if complaint != check.result() => {
            format!("{}: {complaint}", check.result())
        }
        _ if check.findings.is_empty() => check.result(),
        _ => format!("{}: {}", check.result(), count(check.findings.len(), "finding")),
    };
    let level = if check.ok { Level::NOTE } else { Level::ERROR };
    let mut group = Group::with_title(level.no_name().secondary_title(inert(&title)));
    for (index, Label { site, text }) in check.labels.iter().enumerate() {
        group = group.elements(excerpt(site, text, index == 0));
    }
    group = group.elements(check.notes.iter().map(|note| Level::NOTE.message(inert(note))));
    if !check.setting.is_empty() {
        let setting = check.setting.iter().map(|(key, value)| format!("{key} {value}"));
        let setting = format!("checked with {}", Vec::from_iter(setting).join("; "));
        group = group.element(Level::NOTE.message(inert(&setting)));
    }
    if let Some(diff) = &check.baseline_diff {
        let diff = format!("it differs from `{}`:\n{}", baseline::FILE_NAME, inert(diff));
        let help = "if that is right, run `cargo leak accept` and commit the baseline";
        group = group.element(Level::NOTE.message(diff)).element(Level::HELP.message(help));
    } else if check.verdict == Verdict::Skipped && !check.ok {
        group = group.element(Level::NOTE.message("`--deny-skipped` makes this a failure"));
    }
    text + &style.render(group)
}

pub fn finding(finding: &Finding, level: Level, style: Style) -> String {
    let title = level.secondary_title(inert(&finding.message)).id(inert(&finding.kind));
    let mut group =
        Group::with_title(title).elements(excerpt(&finding.site, &finding.detail, true));
    for Label { site, text } in &finding.labels {
        group = group.elements(excerpt(site, text, false));
    }
    let mut chain =
        Vec::from_iter(finding.frames.iter().take(FRAMES).enumerate().map(|(index, frame)| {
            let verb = match index.checked_sub(1).map(|inner| finding.frames[inner].inlined) {
                None => "in",
                Some(true) => "inlined into",
                Some(false) => "called from",
            };
            let at = frame.site.place().map(|place| format!(" at {place}")).unwrap_or_default();
            format!("{verb} {}{at}", frame.function)
        }));
    if let more @ 1.. = finding.frames.len().saturating_sub(FRAMES) {
        chain.push(format!("and {}", count(more, "more caller")));
    } else if chain.is_empty() && !finding.message.contains(&finding.subject) {
        chain.push(format!("in {}", finding.subject));
    }
    let notes =
        (!chain.is_empty()).then(|| chain.join("\n")).into_iter().chain(finding.notes.clone());
    group = group.elements(notes.map(|note| Level::NOTE.message(inert(&note))));
    style.render(group.elements(finding.help.as_ref().map(|help| Level::HELP.message(inert(help)))))
}

/// A mistake in a file.
pub fn mistake(message: &str, site: &Site, help: Option<&str>) -> String {
    let group = Level::ERROR.secondary_title(inert(message)).elements(excerpt(site, "", true));
    Style::Coloured.render(group.elements(help.map(|help| Level::HELP.message(inert(help)))))
}

/// A site's line, underlined from its column, with a remark; or what is known of it.
fn excerpt<'a>(site: &'a Site, remark: &str, primary: bool) -> Vec<Element<'a>> {
    let remark = Some(inert(remark)).filter(|remark| !remark.is_empty());
    let file = site.file.as_deref().map(inert_line);
    let (Some(file), Some(line), Some(text)) = (file.clone(), site.line, site.text()) else {
        let origin = file.map(|file| match site.line {
            Some(line @ 1..) => Origin::path(file).line(line as usize).into(),
            _ => Origin::path(file).into(),
        });
        return origin.into_iter().chain(remark.map(|r| Level::NOTE.message(r).into())).collect();
    };
    let indent = text.len() - text.trim_start().len();
    let at_column =
        site.column.and_then(|column| text.char_indices().nth(column.checked_sub(1)? as usize));
    let start = at_column.map_or(indent, |(offset, _)| offset);
    let code = text[start..].split(" //").next().unwrap_or_default();
    let end = start + code.trim_end_matches([' ', '\t', ';', ',', '{']).len();
    let kind = if primary { AnnotationKind::Primary } else { AnnotationKind::Context };
    let snippet = Snippet::source(text).path(file).line_start(line as usize);
    vec![snippet.annotation(kind.span(start..end).label(remark)).into()]
}

/// `1 finding`, `2 findings`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
