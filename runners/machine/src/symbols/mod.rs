//! From addresses to functions and source lines.

mod names;
mod sources;

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use addr2line::Loader;
use leak_check::{Allowance, Frame, LeakKind, Location, Scope};
use object::{Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use self::sources::Sources;
use crate::linux::{Module, map_file};
use crate::memory::{Memory, PAGE, Plane};
use crate::program::Place;

/// How far past its entry an address still counts as in an imported function.
const IMPORT_BYTES: u64 = 4096;
/// The tool's own functions start so. They are left out of call chains.
const MARKERS: &str = "leak_test::";

/// A call chain, innermost first, with inlined functions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub frames: Vec<Frame>,
    /// For each frame, whether it is outside the standard library, the C library and `leak-test`.
    own: Vec<bool>,
}

impl Chain {
    fn own_frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.iter().zip(&self.own).filter(|(_, own)| **own).map(|(frame, _)| frame)
    }

    /// The innermost function outside the standard library and the C library.
    pub fn subject(&self) -> &str {
        self.own_frames().next().or(self.frames.first()).map_or("", |frame| &frame.function)
    }

    /// The innermost source line outside them.
    pub fn location(&self) -> Option<&Location> {
        self.own_frames().find_map(|frame| frame.location.as_ref())
    }

    /// Whether an allowance accepts a finding of this kind here.
    pub fn is_accepted_by(&self, allowance: &Allowance, kind: LeakKind) -> bool {
        allowance.kind == kind
            && match allowance.scope {
                Scope::Within => allowance.matches(self.subject()),
                Scope::Under => self.frames.iter().any(|frame| allowance.matches(&frame.function)),
            }
    }

    /// Whether it is part of raising a panic.
    pub fn is_panicking(&self) -> bool {
        self.frames.iter().any(|frame| {
            ["core::panicking::", "std::panicking::panic", "std::panicking::begin_panic"]
                .iter()
                .any(|start| frame.function.starts_with(start))
        })
    }
}

/// What an ELF file says of itself without debug information, at its addresses in memory.
#[derive(Default)]
struct Linkage {
    bias: u64,
    exports: Vec<(Range<u64>, String)>,
    /// The slots that the loader fills with other files' functions.
    imports: Vec<(u64, String)>,
}

struct Mapped {
    module: Module,
    linkage: OnceCell<Linkage>,
    debug: OnceCell<Option<Loader>>,
}

impl Mapped {
    fn linkage(&self) -> &Linkage {
        self.linkage.get_or_init(|| self.read_linkage().unwrap_or_default())
    }

    /// The C library's debug information, where it is installed, takes long to read and is never shown.
    fn debug(&self) -> Option<&Loader> {
        let load = || (!self.module.is_system()).then(|| Loader::new(&self.module.path).ok())?;
        self.debug.get_or_init(load).as_ref()
    }

    fn read_linkage(&self) -> Option<Linkage> {
        let bytes = map_file(&File::open(&self.module.path).ok()?).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let starts = file
            .segments()
            .filter(|segment| segment.file_range().0 & !(PAGE - 1) == self.module.offset);
        let bias = self.module.code.start - (starts.last()?.address() & !(PAGE - 1));
        let exports = file.dynamic_symbols().filter_map(|symbol| {
            let start = bias + symbol.address();
            Some((start..start + symbol.size(), symbol.name().ok()?.to_owned()))
        });
        let imports =
            file.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                Some((
                    bias + slot,
                    file.dynamic_symbol_table()?
                        .symbol_by_index(index)
                        .ok()?
                        .name()
                        .ok()?
                        .to_owned(),
                ))
            });
        Some(Linkage { bias, exports: exports.collect(), imports: imports.collect() })
    }
}

pub(crate) struct Symbols {
    /// The executable comes first.
    files: Vec<Mapped>,
    sources: Sources,
    known: FxHashMap<u64, Chain>,
}

impl Symbols {
    pub fn new(workspace: &Path) -> Self {
        Self { files: Vec::new(), sources: Sources::new(workspace), known: FxHashMap::default() }
    }

    pub fn workspace(&self) -> &Path {
        &self.sources.workspace
    }

    /// Notes where a file's code is. False if another's was there before.
    pub fn add(&mut self, module: Module) -> bool {
        if self.files.iter().any(|file| file.module == module) {
            return true;
        }
        let before = self.files.len();
        self.files.retain(|file| {
            file.module.code.end <= module.code.start || module.code.end <= file.module.code.start
        });
        let undisturbed = self.files.len() == before;
        self.files.push(Mapped { module, linkage: OnceCell::new(), debug: OnceCell::new() });
        self.known.clear();
        undisturbed
    }

    pub fn is_system(&self, address: u64) -> bool {
        self.files.iter().any(|file| file.module.code.contains(&address) && file.module.is_system())
    }

    /// Where the symbol that holds an address starts, outside the C library.
    pub fn function_at(&self, address: u64) -> Option<u64> {
        let file = self.files.iter().find(|file| file.module.code.contains(&address))?;
        Some(file.debug()?.find_symbol_info(address - file.linkage().bias)?.address())
    }

    /// What the loader has bound one of the executable's imports to.
    pub fn import(&self, memory: &Memory, name: &str) -> Option<u64> {
        let (slot, _) = self.files[0].linkage().imports.iter().find(|(_, known)| known == name)?;
        memory.read(Plane::Data, *slot, 8)
    }

    pub fn chain(&mut self, memory: &Memory, place: &Place) -> Chain {
        let mut chain = Chain::default();
        // A return address belongs to the line after its call.
        for address in
            [place.pc].into_iter().chain(place.callers.iter().rev().map(|end| u64::from(*end) - 1))
        {
            if !self.known.contains_key(&address) {
                let frames = self.look_up(memory, address);
                self.known.insert(address, frames);
            }
            let Chain { frames, own } = &self.known[&address];
            for (frame, own) in frames.iter().zip(own) {
                match chain.frames.last_mut() {
                    Some(inner) if frame.function.starts_with(MARKERS) => {
                        inner.inlined &= frame.inlined
                    }
                    _ => {
                        chain.frames.push(frame.clone());
                        chain.own.push(*own);
                    }
                }
            }
        }
        chain
    }

    fn look_up(&mut self, memory: &Memory, address: u64) -> Chain {
        let mut chain = Chain::default();
        let Some(file) = self.files.iter().find(|file| file.module.code.contains(&address)) else {
            return chain;
        };
        let (system, probe) = (file.module.is_system(), address - file.linkage().bias);
        let debug = file.debug();
        let symbol = || match debug.and_then(|debug| debug.find_symbol(probe)) {
            Some(symbol) => names::plain(symbol),
            None => self.dynamic_name(memory, file, address),
        };
        let mut found = Vec::new();
        if let Some(mut frames) = debug.and_then(|debug| debug.find_frames(probe).ok()) {
            while let Ok(Some(frame)) = frames.next() {
                let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
                found.push((name.map_or_else(symbol, |name| names::plain(&name)), frame.location));
            }
        }
        if found.is_empty() {
            found.push((symbol(), None));
        }
        let count = found.len();
        for (number, (function, location)) in (1..).zip(found) {
            let located = location.and_then(|at| {
                Some(self.sources.locate(at.file?, at.line.unwrap_or(0), at.column.unwrap_or(0)))
            });
            let standard = located
                .as_ref()
                .map_or_else(|| names::is_standard(&function), |(_, standard)| *standard);
            chain.own.push(!system && !standard && !function.starts_with(MARKERS));
            chain.frames.push(Frame {
                function,
                location: located.map(|(location, _)| location),
                inlined: number < count,
            });
        }
        chain
    }

    /// The C library exports `memcmp` and its kin only as functions that choose among hidden ones.
    fn dynamic_name(&self, memory: &Memory, file: &Mapped, address: u64) -> String {
        let exported = file.linkage().exports.iter().filter(|(code, _)| code.contains(&address));
        let exported = exported.map(|(_, name)| name).min_by_key(|name| (name.len(), *name));
        let imported = self.files[0].linkage().imports.iter().filter_map(|(slot, name)| {
            let distance = address.checked_sub(memory.read(Plane::Data, *slot, 8)?)?;
            (distance < IMPORT_BYTES).then_some((distance, name))
        });
        let library = file.module.path.file_name().unwrap_or_default().to_string_lossy();
        exported
            .or(imported.min().map(|(_, name)| name))
            .map_or_else(|| library.into_owned(), Clone::clone)
    }
}
