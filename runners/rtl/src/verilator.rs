//! Runs Verilator, and turns its complaints into errors at the user's line.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use leak_check::Label;

use crate::error::bail;
use crate::{Error, Result, Site, jobs};

/// Older releases lack the JSON dump, drop forced nets, or hide arrays from the scope table.
const OLDEST: (u32, u32) = (5, 52);
const INSTALL: &str = "install it with `conda install -c conda-forge verilator=5.052`, or see https://verilator.org/guide/latest/install.html";

/// Some designs make Verilator take all the memory that there is. This is its cap, in KiB.
const MEMORY: u32 = 4 << 20;

/// Lint is not our business, and assertions and delays are not in the silicon.
pub(crate) const COMMON_FLAGS: [&str; 11] = [
    "-Wno-fatal",
    "-Wno-lint",
    "-Wno-style",
    "-Wno-ENUMVALUE",
    "-Wno-BLKANDNBLK",
    "--no-timing",
    "--no-assert",
    "--no-std-package",
    "--no-skip-identical",
    "--quiet",
    "-DSYNTHESIS",
];

pub(crate) struct Verilator {
    pub version: String,
    /// The folder of its run-time library.
    pub include: PathBuf,
}

pub(crate) fn find() -> Result<&'static Verilator> {
    static FOUND: LazyLock<Result<Verilator>> = LazyLock::new(|| {
        let output = Command::new("verilator").arg("-V").output();
        let output = output.map_err(|error| {
            Error::new(format!("RTL checks need `verilator` on PATH ({error}): {INSTALL}"))
        })?;
        let text = String::from_utf8_lossy(&output.stdout);
        let version = text.split_whitespace().nth(1).unwrap_or("of unknown version");
        let release = version
            .split_once('.')
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
        if release.is_none_or(|release| release < OLDEST) {
            bail!("Verilator {version} is on PATH, and RTL checks need 5.052 or later: {INSTALL}");
        }
        // The environment's value comes after the one that was compiled in.
        let roots = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix("VERILATOR_ROOT")?.split_once('='));
        let root = roots
            .map(|(_, root)| root.trim_matches([' ', '\0']))
            .rfind(|root| !root.is_empty())
            .unwrap_or_default();
        Ok(Verilator { version: version.to_owned(), include: Path::new(root).join("include") })
    });
    FOUND.as_ref().map_err(Error::clone)
}

/// Runs in `folder`. The inner error is what Verilator printed when it failed.
pub(crate) fn run(folder: &Path, arguments: &[String]) -> Result<std::result::Result<(), String>> {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -d {MEMORY}; ulimit -c 0; exec verilator \"$@\""), "sh"]);
    command.args(COMMON_FLAGS).args(arguments).current_dir(folder);
    let output = jobs::heavy(|| command.output()).map_err(Error::io(folder))?;
    Ok(if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into_owned())
    })
}

/// Verilator's first few errors, each at its line.
pub(crate) fn explain(site: &Site, log: &str) -> Error {
    let mut error = Error::new("Verilator rejects the design:");
    let complaints =
        log.lines().filter(|line| line.starts_with("%Error") && !line.contains("Exiting due to"));
    for complaint in complaints.take(3) {
        let text = complaint.split_once(": ").map_or(complaint, |(_, text)| text);
        let located = text.split_once(": ").and_then(|(place, message)| {
            let mut parts = place.rsplitn(3, ':');
            let (column, line) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Label {
                location: site.locate(Path::new(parts.next()?), line, column),
                text: message.to_owned(),
            })
        });
        error.message += &located
            .as_ref()
            .map_or(format!("\n{text}"), |label| format!("\n{}: {}", label.location, label.text));
        error.labels.extend(located);
    }
    if log.contains("bad_alloc") || log.contains("out of memory") {
        error.message +=
            &format!("\nit needs more than {} GB of memory, which is the limit", MEMORY >> 20);
    } else if !log.contains("%Error") {
        error.message += &format!("\n{}", log.trim());
    }
    error
}
