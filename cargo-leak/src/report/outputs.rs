//! The files and messages that a report can become.

use std::env;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Report, github, html, junit, sarif};
use crate::{console, files};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Outputs")]
pub struct Outputs {
    /// Write the report as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write one self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write SARIF 2.1.0, for code scanning
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Write a summary in Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Print GitHub Actions annotations, and add the summary to the job's
    #[arg(long)]
    github: bool,
}

type Format = fn(&Report) -> Result<String>;

impl Outputs {
    pub fn write(&self, report: &Report) -> Result<()> {
        let formats: [(_, Format); _] = [
            (&self.report, |report| Ok(serde_json::to_string_pretty(report)? + "\n")),
            (&self.html, html::render),
            (&self.junit, junit::render),
            (&self.sarif, sarif::render),
            (&self.markdown, |report| Ok(github::summary(report))),
        ];
        // One file that cannot be written does not cost the others.
        let written = formats.map(|(path, render)| match path {
            Some(path) => files::replace(path, render(report)?.as_bytes()),
            None => Ok(()),
        });
        if self.github {
            // On standard error, which the runner also reads, so that `--format json` stays JSON.
            console::remark(github::annotations(report));
            if let Some(path) = env::var_os("GITHUB_STEP_SUMMARY") {
                let file = File::options().append(true).create(true).open(path);
                file.and_then(|mut file| file.write_all(github::summary(report).as_bytes()))
                    .context("cannot add to `$GITHUB_STEP_SUMMARY`")?;
            }
        }
        written.into_iter().collect()
    }
}
