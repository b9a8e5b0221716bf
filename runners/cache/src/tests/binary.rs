//! Links functions in assembly into a binary with harnesses, as `docs/harness.md` defines them.

use std::fmt::Write;
use std::path::PathBuf;
use std::process::Command;

use leak_check::{Backend, CpuLevel, Subject};
use leak_machine::program::Program;
use object::{Object, ObjectSymbol};
use tempfile::TempDir;

use crate::analysis::{Analysis, Failure, Request, analyse};
use crate::problem::Methods;
use crate::setting::Setting;

/// The tables in `.bss`, each with its size and alignment. `memory` starts a page.
pub const TABLES: [(&str, u64, u64); 4] =
    [("memory", 8192, 4096), ("bytes", 200, 1), ("words", 136, 8), ("scratch", 96, 4)];

/// A 32-bit argument from 0 to one below `values`.
#[derive(Clone, Copy)]
pub struct Argument {
    pub secret: bool,
    pub values: u64,
}

/// It gets its arguments in `r8d`, `r9d` and so on, and the harness adds no access of its own.
pub struct Function {
    pub arguments: Vec<Argument>,
    pub body: String,
}

pub struct Binary {
    _folder: TempDir,
    path: PathBuf,
    entries: Vec<u64>,
}

/// A request to the engine.
pub fn request(code: u8) -> String {
    format!("nop dword ptr [rax + {:#x}]", 0x4c4b_0000 + u32::from(code))
}

fn source(functions: &[Function]) -> Result<String, std::fmt::Error> {
    let mut text =
        String::from(".intel_syntax noprefix\n.globl _start, main\n_start: call main\nmain: ud2\n");
    for (n, Function { arguments, body }) in functions.iter().enumerate() {
        writeln!(text, ".text\nharness{n}:")?;
        for index in 0..arguments.len() {
            writeln!(text, "lea rdi, [leaf{n}_{index}]\n{}", request(5))?;
        }
        writeln!(text, "lea rdi, [function{n}]\n{}", request(6))?;
        for index in 0..arguments.len() {
            writeln!(text, "mov r{}d, [arguments + {}]", 8 + index, 4 * index)?;
        }
        // It returns without reading the stack.
        writeln!(
            text,
            "call rdi\nback{n}: ud2\nfunction{n}:\n{body}\nadd rsp, 8\njmp back{n}\n.data"
        )?;
        for (index, Argument { secret, values }) in arguments.iter().enumerate() {
            let (place, flags, high) = (4 * index, u8::from(*secret), values - 1);
            writeln!(
                text,
                "leaf{n}_{index}: .quad names + {index}, 1, arguments + {place}, 4, 1, {flags}, 0, 0, 0, 0, {high}, 0"
            )?;
        }
    }
    writeln!(
        text,
        ".data\nnames: .ascii \"abcdefgh\"\narguments: .zero 32\n.section .rodata\n.balign 256\nshuffle:"
    )?;
    (0..256u32).try_for_each(|n| writeln!(text, ".byte {}", (n * n * 37 + n * 11 + 5) % 251))?;
    writeln!(text, ".bss")?;
    TABLES.iter().try_for_each(|(name, size, alignment)| {
        writeln!(text, ".balign {alignment}\n{name}: .zero {size}")
    })?;
    Ok(text)
}

impl Binary {
    pub fn new(functions: &[Function]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("test.s"), source(functions).unwrap()).unwrap();
        for [program, input, output] in [["as", "test.s", "test.o"], ["ld", "test.o", "test"]] {
            let run = Command::new(program)
                .args([input, "-o", output])
                .current_dir(&folder)
                .output()
                .unwrap();
            assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
        }
        let path = folder.path().join("test");
        let bytes = std::fs::read(&path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let address = |name: &str| file.symbol_by_name(name).unwrap().address();
        let mut map = String::from("VMA LMA Size Align Out In Symbol\n");
        for (name, size, alignment) in TABLES.into_iter().chain([("shuffle", 256, 256)]) {
            map +=
                &format!("{0:x} {0:x} {size:x} {alignment} test.o:(.bss.{name})\n", address(name));
        }
        std::fs::write(path.with_added_extension("map"), map).unwrap();
        let entries = (0..functions.len()).map(|n| address(&format!("harness{n}"))).collect();
        Self { _folder: folder, path, entries }
    }

    pub fn subject(&self, function: usize) -> Subject {
        Subject {
            binary: self.path.clone(),
            entry: self.entries[function],
            library_path: Vec::new(),
            workspace: PathBuf::new(),
            cpu: CpuLevel::NATIVE,
            backend: Backend::Native,
            allow: Vec::new(),
            seed: 0,
            max_instructions: 1_000_000,
        }
    }
}

pub fn measure(subject: &Subject, setting: &Setting, methods: Methods) -> Result<Analysis, String> {
    let request = Request { subject, setting, max_bits: None, hints: &[], methods };
    Program::with(subject, |program| analyse(program, request)).unwrap().map_err(|failure| {
        match failure {
            Failure::Run(failure) => format!("{failure:?}"),
            Failure::Other(reason) => reason,
        }
    })
}
