//! `cargo leak rtl rank` and `rtl campaign`.

use std::io::IsTerminal;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use leak_rtl::{CampaignOptions, Counts, Ranked, Row};
use serde_json::json;

use super::{Blocks, table};
use crate::{Status, console};

/// Order a block's signals by security relevance
#[derive(clap::Args)]
#[group(skip)]
pub struct Rank {
    #[command(flatten)]
    blocks: Blocks,
    /// Rank nets in place of flops
    #[arg(long)]
    nets: bool,
    /// Only the first N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub fn rank(args: Rank) -> Result<Status> {
    let declared = args.blocks.find_one()?;
    let mut signals = declared.block.rank(args.nets).map_err(|error| declared.error(error))?;
    signals.truncate(args.limit.unwrap_or(usize::MAX));
    let row = |Ranked { score, name, bits, file, line, reasons, .. }: &Ranked| {
        [
            format!("{score:.2}"),
            name.clone(),
            bits.to_string(),
            format!("{file}:{line}"),
            reasons.join("; "),
        ]
    };
    let json = || json!({ "block": declared.block.name, "signals": signals });
    args.blocks.print(json, || {
        table(["SCORE", "SIGNAL", "BITS", "DECLARED", "WHY"], signals.iter().map(row))
    })?;
    Ok(Status::Passed)
}

/// Inject faults into a block's signals, in rank order, and print the outcomes by signal
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
After Ctrl-C, the same command goes on where it stopped. A campaign ranks, and fails nothing: to
gate on a flop, name it in `protected`.

Examples:
  cargo leak rtl campaign aes --budget 1000000
  cargo leak rtl campaign aes --signal '*ctrl*' --hold 1 --json")]
pub struct Campaign {
    #[command(flatten)]
    blocks: Blocks,
    /// The most faults to run
    #[arg(long, value_name = "RUNS", default_value = "100000")]
    budget: NonZeroU64,
    /// Only the signals that match; `*` stands for any text
    #[arg(long, value_name = "PATTERN")]
    signal: Vec<String>,
    /// Force nets in place of flops, in a second model
    #[arg(long)]
    nets: bool,
    /// Hold each bit at 0 or 1, in place of flipping it once
    #[arg(long, value_name = "BIT", value_parser = clap::value_parser!(u8).range(0..=1))]
    hold: Option<u8>,
    /// Seeds the choice of faults, and the workload's secrets
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Run this many faults at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Discard what an interrupted campaign had done
    #[arg(long)]
    restart: bool,
    /// Use no checkpoint: run each fault, and its control, from reset
    #[arg(long)]
    from_reset: bool,
    /// Write the harness and Verilator's C++ into this new folder, and run nothing
    #[arg(long, value_name = "DIR")]
    write_harness: Option<PathBuf>,
}

pub fn campaign(args: Campaign) -> Result<Status> {
    let declared = args.blocks.find_one()?;
    let (block, fatal) = (&declared.block, |error| declared.error(error));
    if let Some(folder) = &args.write_harness {
        block.write_harness(&std::path::absolute(folder)?).map_err(fatal)?;
        console::status("Wrote", folder.display());
        return Ok(Status::Passed);
    }
    let options = CampaignOptions {
        budget: args.budget.get(),
        signals: args.signal,
        nets: args.nets,
        hold: args.hold.map(|bit| bit == 1),
        from_reset: args.from_reset,
        seed: args.seed,
    };
    leak_rtl::on_endless_loop(|reason| {
        console::error(&anyhow!("{reason}"));
        std::process::exit(Status::CouldNotRun as i32)
    });
    let campaign = leak_rtl::Campaign::new(block, options).map_err(fatal)?;
    let (start, terminal) = (Instant::now(), std::io::stderr().is_terminal());
    let (pause, shown) =
        (Duration::from_millis(if terminal { 100 } else { 5000 }), Mutex::new(None::<Instant>));
    let sweep = campaign.run(args.jobs.map(Into::into), args.restart, |done, total| {
        let mut shown = shown.lock().expect("printing does not panic");
        if done == total || shown.is_none_or(|shown| shown.elapsed() > pause) {
            *shown = Some(Instant::now());
            let end = if terminal && done < total { '\r' } else { '\n' };
            console::remark(format_args!("{:>12} {done} of {total} faults{end}", "Injecting"));
        }
    });
    let (sweep, seconds) = (sweep.map_err(fatal)?, start.elapsed().as_secs_f64());
    let json = || {
        let mut json = json!(sweep);
        (json["block"], json["seconds"]) = (json!(block.name), json!(seconds));
        json
    };
    let row = |Row { signal, counts, first_silent, .. }: &Row| {
        let Counts { silent, latent, detected, masked, no_op, .. } = counts;
        let [silent, latent, detected, masked, no_op] =
            [silent, latent, detected, masked, no_op].map(u64::to_string);
        let example = first_silent
            .as_ref()
            .map(|first| format!("bit {}, cycle {}: {}", first.bit, first.cycle, first.output));
        [signal.name.clone(), silent, latent, detected, masked, no_op, example.unwrap_or_default()]
    };
    let text = || {
        let table = table(
            ["SIGNAL", "SILENT", "LATENT", "DETECTED", "MASKED", "NO-OP", "FIRST SILENT FAULT"],
            sweep.signals.iter().map(row),
        );
        let resumed = if sweep.resumed > 0 {
            format!(", {} of them before an interruption", sweep.resumed)
        } else {
            String::new()
        };
        format!(
            "{table}\n{} faults{resumed}, over a workload of {} cycles, in {seconds:.1}s: {}\n{} of {} signals are addressable, and the budget reached {}",
            sweep.total.runs(),
            sweep.cycles,
            sweep.total,
            sweep.addressable,
            sweep.targets,
            sweep.signals.len()
        )
    };
    args.blocks.print(json, text)?;
    Ok(Status::Passed)
}
