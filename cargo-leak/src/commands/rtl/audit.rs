//! `cargo leak rtl audit`.

use anyhow::{Result, anyhow};
use leak_rtl::{Audit, Remark};
use serde_json::json;

use super::{Blocks, conclude};
use crate::Status;
use crate::report::text;

/// Run the three audits, odd one out first; compiles no model
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "Exit status: 0 no finding, 101 a finding, 2 a block could not be read.")]
pub struct Args {
    #[command(flatten)]
    blocks: Blocks,
    /// Also print the sites that are only ranked, which fail no test
    #[arg(long)]
    ranked: bool,
}

pub fn run(args: Args) -> Result<Status> {
    let mut blocks = args.blocks.find()?;
    blocks.retain(|declared| declared.block.lacks_module().is_none());
    leak_rtl::each(&blocks, |declared| drop(declared.block.audit()));
    let (mut remarks, mut errors, mut allowed) = (Vec::new(), Vec::new(), 0);
    for declared in &blocks {
        match declared.block.audit() {
            Ok(audit) => {
                let (accepted, others): (Vec<_>, Vec<_>) = audit
                    .remarks
                    .iter()
                    .partition(|remark| declared.block.allows(remark.invariant, &remark.subject));
                allowed += accepted.iter().filter(|remark| remark.violates).count();
                remarks.extend(others.into_iter().cloned());
                errors.extend(audit.undecided.iter().map(|at| {
                    anyhow!(
                        "{at}: the solver could not decide whether this assignment can take effect"
                    )
                }));
            }
            Err(error) => errors.push(declared.error(leak_rtl::Error {
                message: format!("{}: {error}", declared.block.name),
                ..error
            })),
        }
    }
    Audit::order(&mut remarks);
    let (findings, ranked): (Vec<_>, Vec<_>) = remarks.iter().partition(|remark| remark.violates);
    let describe = |remark: &&Remark| {
        json!({
            "kind": remark.invariant,
            "module": remark.module,
            "subject": remark.subject,
            "file": remark.location.file,
            "line": remark.location.line,
            "message": remark.message,
            "detail": remark.detail,
            "oddness": remark.oddness,
        })
    };
    let json = || {
        json!({
            "blocks": blocks.len(),
            "findings": Vec::from_iter(findings.iter().map(describe)),
            "ranked": Vec::from_iter(ranked.iter().map(describe)),
            "allowed": allowed,
        })
    };
    let text = || {
        let mut text = String::new();
        for remark in findings.iter().chain(ranked.iter().filter(|_| args.ranked)) {
            let level = if remark.violates { "" } else { " (ranked)" };
            text += &format!(
                "{}: {}{level}: {}\n    {}\n",
                remark.location, remark.invariant, remark.message, remark.detail
            );
            text.extend(
                remark
                    .labels
                    .iter()
                    .filter(|_| remark.violates)
                    .map(|label| format!("    {}: {}\n", label.location, label.text)),
            );
        }
        text + &format!(
            "{} in {}; {allowed} allowed, {} only ranked",
            text::count(findings.len(), "finding"),
            text::count(blocks.len(), "block"),
            ranked.len()
        )
    };
    args.blocks.print(json, text)?;
    Ok(conclude(errors, if findings.is_empty() { Status::Passed } else { Status::Failed }))
}
