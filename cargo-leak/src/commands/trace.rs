//! `cargo leak trace`: the contract trace of an assembly program.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, Read, Write};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leak_check::{Backend, Location};
use leak_contract::Contract;
use leak_contract::clauses::{Clause, EXECUTION, OBSERVATION};
use leak_contract::trace::{Limits, TraceError, Tracer};
use leak_machine::assembly::layout::INPUT_BYTES;
use leak_machine::assembly::{Assembly, AssemblyError, FaultyPage, Input};

use crate::checks::contract;
use crate::config::Config;
use crate::{Status, console, files, session};

const EXAMPLES: &str = "\
Examples:
  cargo leak trace v1.asm --input input.bin --contract ct-cond
  cargo leak trace v1.asm --input batch.bin --contract ct-seq --hash
  cargo leak trace mds.asm --input input.bin --contract ct-nullinj-assist --faulty-page no-access";

fn long_help() -> String {
    fn rows<T>(table: &[Clause<T>]) -> String {
        table.iter().map(|row| format!("  {:<28}{}\n", row.name, row.summary)).collect()
    }
    format!(
        "A built-in contract joins observation clauses and then execution clauses with hyphens.\n\n\
         Observation clauses:\n{}\nExecution clauses:\n{}\n{EXAMPLES}",
        rows(OBSERVATION),
        rows(EXECUTION)
    )
}

/// Print what a contract lets an attacker see of an assembly program
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, after_long_help = long_help())]
pub struct Args {
    /// The program, in Revizor's assembly format
    #[arg(value_name = "FILE.asm")]
    program: PathBuf,
    /// One 12 KiB input or, with --hash, many end to end; `-` is standard input
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// A built-in contract, or one in this folder's leak.toml
    #[arg(long, value_name = "NAME")]
    contract: String,
    /// What runs the instructions
    #[arg(long, default_value = "native", value_parser = session::backend())]
    backend: Backend,
    /// Print `INDEX HASH` for each input, equal for equal traces
    #[arg(long)]
    hash: bool,
    /// The rights of the second data page, at offset 0x2000
    #[arg(long, value_name = "RIGHTS", default_value = "read-write")]
    faulty_page: Rights,
    /// The most instructions that one input may take, wrong paths included
    #[arg(long, value_name = "N", default_value_t = NonZeroU64::new(Limits::INSTRUCTIONS).unwrap())]
    max_instructions: NonZeroU64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Rights {
    /// Nothing faults
    ReadWrite,
    /// Stores fault, or need an assist
    ReadOnly,
    /// Loads and stores fault, or need an assist
    NoAccess,
}

/// A file of inputs, read a few at a time.
struct Inputs {
    name: String,
    reader: BufReader<File>,
    /// How many have been read.
    count: u64,
}

impl Inputs {
    fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let open = || {
            let file = match path == "-" {
                true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
                false => File::open(path)?,
            };
            Ok::<_, io::Error>((file.metadata()?, file))
        };
        let (metadata, file) = open().with_context(|| format!("cannot read `{name}`"))?;
        let inputs =
            Self { name, reader: BufReader::with_capacity(8 * INPUT_BYTES, file), count: 0 };
        // A pipe's length is only known at its end.
        if metadata.is_file() && !metadata.len().is_multiple_of(INPUT_BYTES as u64) {
            return Err(inputs.truncated(metadata.len()));
        }
        Ok(inputs)
    }

    fn truncated(&self, length: u64) -> anyhow::Error {
        let (name, rest) = (&self.name, length % INPUT_BYTES as u64);
        let index = length / INPUT_BYTES as u64;
        anyhow!("`{name}` is truncated: input {index} has {rest} of its {INPUT_BYTES} bytes")
    }

    fn is_at_end(&mut self) -> Result<bool> {
        let rest =
            self.reader.fill_buf().with_context(|| format!("cannot read `{}`", self.name))?;
        Ok(rest.is_empty())
    }

    /// Calls `using` on the next input, which must be there.
    fn with_next<T>(&mut self, using: impl FnOnce(&Input) -> T) -> Result<T> {
        let result = if let Some(input) = self.reader.buffer().first_chunk() {
            let result = using(input);
            self.reader.consume(INPUT_BYTES);
            result
        } else {
            let mut bytes = Vec::with_capacity(INPUT_BYTES);
            let read = self.reader.by_ref().take(INPUT_BYTES as u64).read_to_end(&mut bytes);
            read.with_context(|| format!("cannot read `{}`", self.name))?;
            let length = self.count * INPUT_BYTES as u64 + bytes.len() as u64;
            using(bytes.first_chunk().ok_or_else(|| self.truncated(length))?)
        };
        self.count += 1;
        Ok(result)
    }
}

/// An error about a program, which shows the line if that is known.
fn mistake(
    program: &Path,
    line: Option<usize>,
    message: &str,
    help: Option<&str>,
) -> anyhow::Error {
    let file = program.display().to_string();
    match line {
        Some(line) => {
            let location =
                Location { file, line: line as u32, column: 0, path: Some(program.into()) };
            console::diagnostic(message, &location, help)
        }
        None => anyhow!("{file}: {message}"),
    }
}

/// Reads and assembles a program.
pub fn assemble(program: &Path) -> Result<Assembly> {
    let text = files::read_text(program, files::TEXT_LIMIT)?;
    let assembly = Assembly::new(&text, program.parent().filter(|folder| !folder.is_empty()))
        .map_err(|error| {
            let AssemblyError::Source(mistakes) = &error else { return error.into() };
            let Some(((line, first), others)) = mistakes.split_first() else { return error.into() };
            let others =
                AssemblyError::Source(others.iter().take(10).cloned().collect()).to_string();
            let help = (!others.is_empty()).then(|| format!("the assembler also says:\n{others}"));
            mistake(program, *line, first, help.as_deref())
        })?;
    for (line, warning) in assembly.warnings.iter().take(10) {
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        console::warning(format_args!("{}{line}: {warning}", program.display()));
    }
    Ok(assembly)
}

fn find_contract(name: &str) -> Result<Contract> {
    let folder = std::env::current_dir().context("cannot find the current folder")?;
    let config = Config::read(&folder, &folder)?;
    config.iter().try_for_each(contract::validate)?;
    let declared = config.as_ref().and_then(|config| config.sections.contract.get(name));
    contract::resolve(name, declared.map(|declaration| declaration.get_ref()), config.as_slice())
}

pub fn run(args: Args) -> Result<Status> {
    let contract = find_contract(&args.contract)?;
    let mut inputs = Inputs::open(&args.input)?;
    let assembly = assemble(&args.program)?;
    let mut tracer = Tracer::new(&contract, args.backend).context("cannot start the machine")?;
    tracer.load(&assembly).context("cannot load the program")?;
    tracer.limits.instructions = args.max_instructions.get();
    tracer.sandbox.faulty_page = match args.faulty_page {
        Rights::ReadWrite => FaultyPage::ReadWrite,
        Rights::ReadOnly => FaultyPage::ReadOnly,
        Rights::NoAccess => FaultyPage::NoAccess,
    };
    let untraceable = |index, TraceError { cause, line }| {
        mistake(&args.program, line, &format!("no trace for input {index}: {cause}"), None)
    };
    ensure!(!inputs.is_at_end()?, "`{}` is empty; an input has {INPUT_BYTES} bytes", inputs.name);

    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut written = Ok(());
    if args.hash {
        while written.is_ok() && !inputs.is_at_end()? {
            let index = inputs.count;
            let hash = inputs.with_next(|input| tracer.trace(input).map(|trace| trace.hash()))?;
            written = writeln!(out, "{index} {:016x}", hash.map_err(|e| untraceable(index, e))?);
        }
    } else {
        let input = inputs.with_next(|input| *input)?;
        if !inputs.is_at_end()? {
            inputs.with_next(|_| ())?;
            bail!("`{}` holds several inputs; `--hash` gives a line for each", inputs.name);
        }
        written = write!(out, "{}", tracer.trace(&input).map_err(|e| untraceable(0, e))?);
    }
    match written.and_then(|()| out.flush()) {
        // As in `cargo leak trace ... | head`.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Status::Passed),
        other => other.map(|()| Status::Passed).context("cannot write to standard output"),
    }
}
