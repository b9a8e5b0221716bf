//! The part of Linux that a checked program meets: its loader, its memory and a few system calls.
//!
//! Nothing here depends on chance or on the clock, and nothing that the program does reaches outside.

mod calls;
mod files;
mod load;
mod mappings;

use std::ops::Range;
use std::path::PathBuf;

pub(crate) use self::calls::Wish;
use self::files::Files;
pub(crate) use self::load::map_file;
use crate::memory::WINDOW;

/// Where a position-independent executable goes. Libraries follow it.
const EXECUTABLE: u64 = 0x40_0000;
/// Where memory is mapped once the program has started, whatever its libraries took.
const MAPPINGS: u64 = 0x2000_0000;
const HEAP: Range<u64> = 0xc000_0000..0xe000_0000;
/// As large as a main thread's.
pub const STACK: Range<u64> = WINDOW - (9 << 20)..WINDOW - (1 << 20);
/// The top of the stack that is left for the arguments, the environment and the C library's start.
pub(crate) const STARTUP_STACK: u64 = 256 << 10;

/// A file whose code is mapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub path: PathBuf,
    pub code: Range<u64>,
    /// The offset in the file at which `code` starts.
    pub offset: u64,
}

impl Module {
    /// Whether it is part of the C library or of the compiler's support code.
    pub fn is_system(&self) -> bool {
        const NAMES: [&str; 8] =
            ["ld-", "libc.", "libc-", "libm.", "libgcc_s.", "libpthread.", "libdl.", "librt."];
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        NAMES.iter().any(|start| name.starts_with(start))
    }
}

/// What the kernel knows of the process, besides its memory.
#[derive(Clone)]
pub(crate) struct Process {
    pub executable: PathBuf,
    /// Whether the program has reached `main`. From then on it may not read files or map code.
    pub started: bool,
    heap_end: u64,
    files: Files,
    /// The files that were mapped as code since these were last taken.
    pub modules: Vec<Module>,
    /// What it wrote before it started.
    pub printed: String,
}
