//! Turns a Revizor program into plain assembly, line for line, and reads the assembler's messages.

use std::fmt::Write;
use std::path::Path;

use super::{AssemblyError, Remark, mistake};

pub const SECTION: &str = ".data.main";
pub const START: &str = ".macro.measurement_start";
pub const END: &str = ".macro.measurement_end";
pub const FAULT_HANDLER: &str = ".macro.fault_handler";
pub const EXIT: &str = ".test_case_exit";
/// With a line's number, the symbol for where that line starts.
pub const LINE_PREFIX: &str = "leak.line.";
/// `nop qword ptr [rax + 0xff]`.
pub const MACRO_BYTES: [u8; 8] = [0x48, 0x0f, 0x1f, 0x80, 0xff, 0, 0, 0];

/// The labels that a line starts with, and the rest of it.
fn labels(mut line: &str) -> (Vec<&str>, &str) {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "._$".contains(c))
    };
    let mut labels = Vec::new();
    while let Some((name, rest)) = line.split_once(':').filter(|(name, _)| is_name(name.trim())) {
        labels.push(name.trim());
        line = rest;
    }
    (labels, line.trim())
}

fn is_macro(label: &str) -> bool {
    label.starts_with(".macro.")
}

/// Whether this is the `nop` that a macro stands for, however it is spaced.
fn is_macro_nop(statement: &str) -> bool {
    let code = statement.split('#').next().unwrap_or_default();
    code.split_whitespace().collect::<String>().eq_ignore_ascii_case("nopqwordptr[rax+0xff]")
}

/// The text for the assembler. It has one line more than the program, at the top.
pub fn expand(text: &str) -> Result<String, AssemblyError> {
    let lines: Vec<_> = text.lines().map(labels).collect();
    let lacks = |label| !lines.iter().any(|(labels, _)| labels.contains(&label));
    if lacks(EXIT) {
        return Err(mistake(None, format!("the label `{EXIT}:`, where the run ends, is missing")));
    }
    let nop = format!(".quad {:#x};", u64::from_le_bytes(MACRO_BYTES));
    let mut out = format!(".intel_syntax noprefix; .section {SECTION};");
    if lacks(START) {
        _ = write!(out, "{START}: {nop}");
    }
    for (number, (labels, statement)) in (1..).zip(&lines) {
        out.push('\n');
        // Directives stay first on their lines, where the assembler looks for the ends of blocks.
        if !labels.is_empty() || statement.starts_with(char::is_alphabetic) {
            _ = write!(out, "{LINE_PREFIX}{number} = .;");
        }
        for label in labels {
            if *label == EXIT && lacks(END) {
                _ = write!(out, "{END}: {nop}");
            }
            _ = write!(out, "{label}: {}", if is_macro(label) { &nop } else { "" });
        }
        if !(labels.last().is_some_and(|label| is_macro(label)) && is_macro_nop(statement)) {
            out.push_str(statement);
        }
    }
    Ok(out + "\n")
}

/// The assembler's warnings and errors about the expanded text in `file`, at the program's lines.
pub fn remarks(messages: &str, file: &Path) -> (Vec<Remark>, Vec<Remark>) {
    let prefix = format!("{}:", file.display());
    let (mut warnings, mut errors) = (Vec::new(), Vec::new());
    for message in
        messages.lines().filter(|it| !it.is_empty() && !it.ends_with("Assembler messages:"))
    {
        let ours = message.strip_prefix(&prefix);
        let numbered = ours.and_then(|rest| rest.split_once(": "));
        let numbered = numbered.and_then(|(line, text)| Some((line.parse::<usize>().ok()?, text)));
        let line = numbered.map(|(line, _)| line.saturating_sub(1).max(1));
        let text = numbered.map_or(ours.unwrap_or(message), |(_, text)| text).trim();
        let list = if text.contains("Warning: ") { &mut warnings } else { &mut errors };
        let bare = ["Error: ", "Warning: "].iter().find_map(|kind| text.strip_prefix(kind));
        list.push((line, bare.unwrap_or(text).to_owned()));
    }
    (warnings, errors)
}
