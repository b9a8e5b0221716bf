//! `cargo leak minimize`.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use leak_cpu::{Minimised, Progress};

use crate::checks::cpu;
use crate::report::text;
use crate::{Status, console, violations};

/// Cut a violation by this CPU down to the instructions and input bytes that matter
#[derive(clap::Args)]
#[command(after_help = "\
It also marks where a fence stops the leak, and names the weakest built-in contract that explains it.

Examples:
  cargo leak minimize cpu::v1
  cargo leak minimize target/leak/fuzz/seed-0-round-3

Exit status: 0 it was cut down, 2 it could not run or the violation does not show on this CPU.")]
pub struct Args {
    /// A violation's folder, or the name of the [[cpu]] test that last found one
    #[arg(value_name = "FOLDER|CHECK")]
    violation: PathBuf,
    /// Where to store the result [default: `minimized` in the violation's folder]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// The Cargo.toml, or a leak.toml that stands alone
    #[arg(short, long, value_name = "PATH")]
    manifest_path: Option<PathBuf>,
}

fn locate(args: &Args) -> Result<PathBuf> {
    if let Some(folder) = violations::find(&args.violation) {
        return Ok(folder.into());
    }
    let name = args.violation.to_string_lossy();
    let bare = name.strip_prefix(cpu::PREFIX).unwrap_or(&name);
    let project = super::fuzz::project(args.manifest_path.clone())?;
    let folder = project.map(|project| violations::folder_of(&project, bare));
    folder.filter(|folder| violations::find(folder).is_some()).with_context(|| {
        format!(
            "`{name}` is no stored violation; `cargo leak test` and `cargo leak fuzz` store them"
        )
    })
}

pub fn run(args: Args) -> Result<Status> {
    let folder = locate(&args)?;
    let output = args.output.unwrap_or(folder.join("minimized"));
    let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
    ensure!(real(&output) != real(&folder), "`--output` would overwrite the violation itself");
    let (violation, start) = (violations::read(&folder)?, Instant::now());
    let mut progress = |progress| match progress {
        Progress::Instructions(left) => {
            console::status("Cut", format_args!("to {}", text::count(left, "instruction")))
        }
        Progress::InputBytes => console::status("Cutting", "the inputs"),
        Progress::Fences => console::status("Trying", "fences"),
    };
    let minimised = leak_cpu::minimise(&violation, &mut progress)
        .map_err(|trouble| violations::error(&trouble, &folder.join(violations::PROGRAM)))?;
    let Minimised { violation, instructions: [before, after], fences, needed } =
        minimised.context("on this CPU, its two inputs leave the same lines cached")?;
    violations::store(&output, &violation)?;

    console::print(format_args!("{}\n\n", text::inert(&violation.program)))?;
    violations::print(&output, &violation)?;
    let needed =
        String::from_iter(needed.iter().map(|(place, word)| format!(" {place} = {word:#x};")));
    console::print(format_args!("note: in both inputs,{needed} all else is zero\n"))?;
    if fences == 0 {
        console::print("note: no single `lfence` stops it\n")?;
    }
    let output = violations::location(&output, &std::env::current_dir()?).file;
    let seconds = start.elapsed().as_secs_f64();
    let after = text::count(after, "instruction");
    console::status("Minimized", format_args!("{before} to {after} in {seconds:.1} s: {output}"));
    Ok(Status::Passed)
}
