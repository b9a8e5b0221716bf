//! Programs in Revizor's assembly format, and the sandbox that they run in.

mod sandbox;
mod source;

use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use object::read::elf::ElfFile64;
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget, SectionKind,
};

pub use self::sandbox::{FaultyPage, Input, Sandbox, layout};
use self::source::{EXIT, LINE_PREFIX, MACRO_BYTES, SECTION};

/// What is said of a program, with its line (from 1) where that is known.
pub type Remark = (Option<usize>, String);

/// Why a program cannot be assembled.
#[derive(Debug, thiserror::Error)]
pub enum AssemblyError {
    /// Mistakes in the program.
    #[error("{}", describe(.0))]
    Source(Vec<Remark>),
    #[error("cannot run GNU `as`, which is part of binutils: {0}")]
    Assembler(#[from] io::Error),
    #[error("cannot read what `as` made: {0}")]
    Object(#[from] object::Error),
}

fn describe(mistakes: &[Remark]) -> String {
    let one = |(line, text): &Remark| match line {
        Some(line) => format!("line {line}: {text}"),
        None => text.clone(),
    };
    mistakes.iter().map(one).collect::<Vec<_>>().join("\n")
}

fn mistake(line: Option<usize>, text: impl Into<String>) -> AssemblyError {
    AssemblyError::Source(vec![(line, text.into())])
}

/// Keeps a stray `.skip` or `.rept` from filling the disk or the memory.
fn confine(assembler: &Child) {
    let limits = [
        (libc::RLIMIT_CORE, 0),
        (libc::RLIMIT_FSIZE, 64 * layout::CODE_BYTES),
        (libc::RLIMIT_AS, 1 << 30),
        (libc::RLIMIT_CPU, 20),
    ];
    for (resource, most) in limits {
        let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
        // SAFETY: a valid limit, for a child that has not been waited for. Where a limit is lower
        // already, the call fails and changes nothing.
        unsafe {
            libc::prlimit(assembler.id().cast_signed(), resource, &limit, std::ptr::null_mut())
        };
    }
}

/// An assembled program. Places in it are offsets from its first byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assembly {
    /// Its bytes, to run at [`layout::CODE`].
    pub code: Vec<u8>,
    /// The macro after which observation starts.
    pub measurement_start: u64,
    /// The macro after which observation stops.
    pub measurement_end: u64,
    /// Where the run goes on after a fault, if it has `.macro.fault_handler`.
    pub fault_handler: Option<u64>,
    /// Where the run ends.
    pub exit: u64,
    /// What the assembler accepted with doubt.
    pub warnings: Vec<Remark>,
    /// Where each line of the source starts, in order of place.
    lines: Vec<(u64, usize)>,
}

impl Assembly {
    /// The size of the `nop` that a macro stands for.
    pub const MACRO_BYTES: u64 = MACRO_BYTES.len() as u64;

    /// Assembles a program with GNU `as`. `.include` looks in `folder`.
    pub fn new(text: &str, folder: Option<&Path>) -> Result<Self, AssemblyError> {
        let scratch = tempfile::tempdir()?;
        let [input, output] = ["program.s", "program.o"].map(|name| scratch.path().join(name));
        std::fs::write(&input, source::expand(text)?)?;
        let mut command = Command::new("as");
        command.env("LC_ALL", "C").args(["--64", "-o"]).args([&output, &input]);
        if let Some(folder) = folder {
            command.arg("-I").arg(folder);
        }
        let assembler =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        confine(&assembler);
        let ran = assembler.wait_with_output()?;
        let (warnings, errors) = source::remarks(&String::from_utf8_lossy(&ran.stderr), &input);
        match ran.status.code() {
            Some(0) => {
                Ok(Self { warnings, ..Self::read(&ElfFile64::parse(&*std::fs::read(output)?)?)? })
            }
            Some(_) if !errors.is_empty() => Err(AssemblyError::Source(errors)),
            _ => Err(mistake(
                None,
                format!(
                    "the assembler stopped ({}); the code may be at most {} bytes",
                    ran.status,
                    layout::CODE_BYTES
                ),
            )),
        }
    }

    fn read(file: &ElfFile64<Endianness>) -> Result<Self, AssemblyError> {
        let is_stray = |section: &object::read::elf::ElfSection64<Endianness>| {
            matches!(section.kind(), SectionKind::Text | SectionKind::Data)
                && section.size() > 0
                && section.name() != Ok(SECTION)
        };
        if let Some(stray) = file.sections().find(is_stray) {
            let name = stray.name()?;
            return Err(mistake(None, format!("`{name}` has contents; only `{SECTION}` is run")));
        }
        let section = file.section_by_name(SECTION);
        let section = section.ok_or_else(|| mistake(None, format!("`{SECTION}` is missing")))?;
        if section.size() > layout::CODE_BYTES {
            let (size, limit) = (section.size(), layout::CODE_BYTES);
            return Err(mistake(None, format!("the code is {size} bytes; the limit is {limit}")));
        }
        let symbols = || file.symbols().filter(|s| s.section_index() == Some(section.index()));
        let place = |name| symbols().find(|s| s.name() == Ok(name)).map(|s| s.address());
        let needed = |name| {
            place(name).ok_or_else(|| mistake(None, format!("`{name}:` is not in `{SECTION}`")))
        };
        let line = |name: &str| name.strip_prefix(LINE_PREFIX)?.parse().ok();
        let mut lines: Vec<_> =
            symbols().filter_map(|s| Some((s.address(), line(s.name().ok()?)?))).collect();
        lines.sort_unstable();
        let mut assembly = Self {
            code: section.data()?.to_vec(),
            measurement_start: needed(source::START)?,
            measurement_end: needed(source::END)?,
            fault_handler: place(source::FAULT_HANDLER),
            exit: needed(EXIT)?,
            warnings: Vec::new(),
            lines,
        };
        for (at, relocation) in section.relocations() {
            let line = assembly.line(at);
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return Err(mistake(line, "this kind of reference is not supported"));
            };
            let symbol = file.symbol_by_index(index)?;
            if symbol.section_index() != Some(section.index()) {
                return Err(mistake(line, format!("`{}` is not defined", symbol.name()?)));
            }
            let target = symbol.address().wrapping_add_signed(relocation.addend());
            let value = match (relocation.kind(), relocation.size()) {
                (RelocationKind::Absolute, 32 | 64) => layout::CODE.wrapping_add(target),
                (RelocationKind::Relative | RelocationKind::PltRelative, 32 | 64) => {
                    target.wrapping_sub(at)
                }
                _ => return Err(mistake(line, "this kind of reference is not supported")),
            };
            let size = usize::from(relocation.size() / 8);
            assembly.code[at as usize..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        Ok(assembly)
    }

    /// The line of the source, from 1, that made the byte at this place.
    pub fn line(&self, place: u64) -> Option<usize> {
        let after = self.lines.partition_point(|(start, _)| *start <= place);
        let (_, line) = self.lines[..after].last()?;
        (place < self.code.len() as u64).then_some(*line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        Assembly::new(text, None).unwrap_err().to_string()
    }

    #[test]
    fn macros_are_the_same_written_or_not() {
        let nop = "nop qword ptr [rax + 0xff]";
        let written = format!(
            ".intel_syntax noprefix\r\n.section .data.main\r\n.a: .macro.measurement_start: {nop} # x\r\n\
             inc rax\r\n.macro.measurement_end:\r\n.test_case_exit:"
        );
        let bare = "# .macro.measurement_start:\ninc rax\n.test_case_exit:\n";
        let [written, bare] = [&written, bare].map(|text| Assembly::new(text, None).unwrap());
        assert_eq!(written.code, bare.code);
        assert_eq!((bare.measurement_start, bare.measurement_end, bare.exit), (0, 11, 19));
        assert_eq!([written.line(8), bare.line(10), bare.line(19)], [Some(4), Some(2), None]);
    }

    #[test]
    fn labels_have_their_addresses_at_run_time() {
        let text = ".rept 2\nnop\n.endr\n.test_case_exit:\n.quad .test_case_exit";
        let assembly = Assembly::new(text, None).unwrap();
        assert_eq!(assembly.code[18..], (layout::CODE + 18).to_le_bytes());
    }

    #[test]
    fn mistakes_have_the_users_line() {
        assert!(error("nop\nmvo rax, 1\n.test_case_exit:").starts_with("line 2: no such instr"));
        assert_eq!(error("\n\njmp .gone\n.test_case_exit:"), "line 3: `.gone` is not defined");
        assert!(error("nop").contains("`.test_case_exit:`"));
        assert!(error(".test_case_exit:\n.text\nnop").contains("`.text` has contents"));
        assert!(error(".skip 2000000\n.test_case_exit:").contains("the limit is 1048576"));
        assert!(error(".skip 1 << 36, 1\n.test_case_exit:").contains("at most 1048576"));
    }

    #[test]
    fn warnings_are_passed_on() {
        let assembly = Assembly::new("nop\n.byte 300\n.test_case_exit:", None).unwrap();
        assert!(matches!(&assembly.warnings[..], [(Some(2), text)] if text.contains("truncated")));
    }
}
