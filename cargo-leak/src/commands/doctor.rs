//! `cargo leak doctor`.

use std::env;
use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::styling::AnsiColor;

use crate::report::text;
use crate::{Status, console};

/// Say what this machine can check, and how to get the rest
#[derive(clap::Args)]
pub struct Args {}

/// What the machine has, or an error that says how to get it.
type Probe = fn() -> Result<String>;

const PROBES: &[(&str, Probe)] = &[
    ("Rust code", code),
    ("under cargo test", on_path),
    #[cfg(engine)]
    ("CPU levels", cpu_levels),
    #[cfg(engine)]
    (".asm programs", || tool("as", "--version", "sudo apt-get install binutils")),
    ("RTL", verilator),
    ("RTL harnesses", || {
        tool(env::var_os("CXX").unwrap_or("c++".into()), "--version", "sudo apt-get install g++")
    }),
    ("SystemRDL specs", system_rdl),
];

pub fn run(_: Args) -> Result<Status> {
    for (name, probe) in PROBES {
        let (colour, mark, remark) = match probe() {
            Ok(found) => (AnsiColor::Green, "yes", found),
            Err(error) => (AnsiColor::Yellow, "no", format!("{error:#}")),
        };
        let (style, remark) = (colour.on_default().bold(), text::inert(&remark));
        console::print(format_args!("{style}{mark:>3}{style:#}  {name:<17} {remark}\n"))?;
    }
    Ok(Status::Passed)
}

/// The first line that a program prints, if it succeeds.
fn first_line(command: &mut Command) -> Option<String> {
    let output = command.stdin(Stdio::null()).output().ok().filter(|o| o.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.trim().into())
}

fn tool(program: impl Into<OsString>, flag: &str, install: &str) -> Result<String> {
    let program = program.into();
    first_line(Command::new(&program).arg(flag))
        .with_context(|| format!("`{}` does not run; try `{install}`", program.display()))
}

/// The first two numbers of the version in `NAME 1.2.3`.
fn release(line: &str) -> Option<(u32, u32)> {
    let mut numbers = line.split(' ').nth(1)?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn code() -> Result<String> {
    ensure!(cfg!(engine), "code and CPU checks need x86-64 Linux; elsewhere they are skipped");
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let rustc = tool(rustc, "--version", "rustup default stable")?;
    let oldest = concat!("rustc ", env!("CARGO_PKG_RUST_VERSION"));
    ensure!(
        release(&rustc) >= release(oldest),
        "leak-test needs {oldest}, and this folder has {rustc}; try `rustup update`"
    );
    Ok(rustc)
}

fn on_path() -> Result<String> {
    let named = env::var_os("CARGO_LEAK").filter(|program| !program.is_empty());
    if named.as_ref().is_some_and(|program| program.eq_ignore_ascii_case("off")) {
        bail!("CARGO_LEAK=off skips the checks; unset it");
    }
    let advice = format!("export CARGO_LEAK={}", env::current_exe()?.display());
    let found = tool(named.unwrap_or("cargo-leak".into()), "--version", &advice)?;
    let this = concat!("cargo-leak ", env!("CARGO_PKG_VERSION"));
    ensure!(found == this, "tests would run {found}, and this is {this}; try `{advice}`");
    Ok(found)
}

#[cfg(engine)]
fn cpu_levels() -> Result<String> {
    use leak_check::{Baseline, CpuLevel, Extra};

    let runs = |level: &CpuLevel| {
        leak_machine::x86::cpuid::Identity::new(level.clone()).missing().is_empty()
    };
    let mut levels = [Baseline::V4, Baseline::V3, Baseline::V2].map(CpuLevel::new).into_iter();
    let best = levels.find(runs).unwrap_or(CpuLevel::PORTABLE);
    let extras = Extra::ALL.iter().filter(|extra| extra.since > best.baseline);
    let extras = extras.map(|extra| format!("+{}", extra.name));
    let extras = extras.filter(|extra| format!("x86-64{extra}").parse().is_ok_and(|l| runs(&l)));
    Ok(format!("up to {best}{}", String::from_iter(extras)))
}

fn verilator() -> Result<String> {
    let install = "conda install -c conda-forge verilator=5.052";
    let found = tool("verilator", "--version", install)?;
    ensure!(release(&found) >= Some((5, 52)), "{found} is too old; try `{install}`");
    Ok(found)
}

fn system_rdl() -> Result<String> {
    let script = "import systemrdl; print('systemrdl-compiler', systemrdl.__version__)";
    first_line(Command::new("python3").args(["-c", script]).env("PYTHONSAFEPATH", "1"))
        .context("`python3` has no SystemRDL compiler; try `pip install systemrdl-compiler`")
}
