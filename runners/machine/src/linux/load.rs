//! Maps an executable and its interpreter, as `execve` does.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol, elf};

use super::{EXECUTABLE, HEAP, Module, Process, STACK};
use crate::memory::{PAGE, Plane, Rights, pages_of};
use crate::x86::state::RSP;
use crate::{Colours, Machine, Word};

pub(crate) fn map_file(file: &File) -> io::Result<Mmap> {
    // SAFETY: linkers and package managers replace a file, and do not write to one that is in use.
    unsafe { Mmap::map(file) }
}

/// Where an ELF file was put.
#[derive(Default)]
pub(crate) struct Image {
    /// What is added to its own addresses.
    pub bias: u64,
    pub main: Option<u64>,
    entry: u64,
    headers: u64,
    header_count: u64,
    interpreter: Option<PathBuf>,
}

impl Process {
    /// Sets an empty machine up to run a program from its first instruction.
    pub fn load(
        machine: &mut Machine,
        path: &Path,
        library_path: &[PathBuf],
    ) -> io::Result<(Self, Image)> {
        let mut process = Self {
            executable: path.into(),
            started: false,
            heap_end: HEAP.start,
            files: Default::default(),
            modules: Vec::new(),
            printed: String::new(),
        };
        let image = process.map_image(machine, path)?;
        let interpreter =
            image.interpreter.as_ref().map(|path| process.map_image(machine, path)).transpose()?;
        machine.memory_mut().map(STACK, Rights::READ_WRITE, None)?;

        let mut top = STACK.end;
        let mut push = |bytes: &[u8]| {
            top = (top - bytes.len() as u64 - 1) & !15;
            machine.write_bytes(top, bytes, Colours::NONE).map(|()| top).map_err(io::Error::other)
        };
        let search = std::env::join_paths(library_path).map_err(io::Error::other)?;
        let name = push(b"test")?;
        // Binding a function at its first call would save registers in ways that are not modelled.
        let environment =
            [push(b"LD_BIND_NOW=1")?, push(&[b"LD_LIBRARY_PATH=", search.as_bytes()].concat())?];
        let auxiliary = [
            [libc::AT_PHDR, image.headers],
            [libc::AT_PHENT, size_of::<elf::ProgramHeader64<LE>>() as u64],
            [libc::AT_PHNUM, image.header_count],
            [libc::AT_PAGESZ, PAGE],
            [libc::AT_BASE, interpreter.as_ref().map_or(0, |interpreter| interpreter.bias)],
            [libc::AT_ENTRY, image.entry],
            [libc::AT_SECURE, 0],
            [libc::AT_CLKTCK, 100],
            [libc::AT_RANDOM, push(b"guard bytes 4 us")?],
            [libc::AT_PLATFORM, push(b"x86_64")?],
            [libc::AT_EXECFN, name],
            [libc::AT_NULL, 0],
        ];
        let words = [&[1, name, 0], &environment[..], &[0], auxiliary.as_flattened()].concat();
        let stack = push(&Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())))?;
        machine.set(RSP, Word::plain(stack));
        machine.set_pc(interpreter.as_ref().unwrap_or(&image).entry);
        Ok((process, image))
    }

    fn map_image(&mut self, machine: &mut Machine, path: &Path) -> io::Result<Image> {
        let file = File::open(path)?;
        let bytes = map_file(&file)?;
        let parsed = ElfFile64::<LE>::parse(&*bytes).map_err(io::Error::other)?;
        let (header, segments) = (parsed.elf_header(), parsed.elf_program_headers());
        if header.e_machine(LE) != elf::EM_X86_64 {
            return Err(io::Error::other("it is not built for x86-64"));
        }
        let loads = || segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let end = loads()
            .map(|segment| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE)))
            .max()
            .unwrap_or(0);
        let alignment = loads().map(|segment| segment.p_align(LE)).fold(PAGE, u64::max);
        let memory = machine.memory_mut();
        let free = memory
            .find_free(EXECUTABLE, end.saturating_add(alignment))
            .ok_or(io::ErrorKind::OutOfMemory)?;
        let bias =
            if header.e_type(LE) == elf::ET_DYN { free.next_multiple_of(alignment) } else { 0 };
        let mut image = Image {
            bias,
            entry: bias + header.e_entry(LE),
            header_count: segments.len() as u64,
            ..Image::default()
        };
        for segment in loads().filter(|segment| segment.p_memsz(LE) > 0) {
            let (start, offset) = (bias + segment.p_vaddr(LE), segment.p_offset(LE));
            let pages = pages_of(start, segment.p_memsz(LE));
            let contents = segment.data(LE, &*bytes).map_err(|()| io::ErrorKind::UnexpectedEof)?;
            if (offset..offset + contents.len() as u64).contains(&header.e_phoff(LE)) {
                image.headers = start + header.e_phoff(LE) - offset;
            }
            let has = |flag| segment.p_flags(LE) & flag == flag;
            if has(elf::PF_W) {
                memory.map(pages, Rights::READ_WRITE, None)?;
                let place = memory.bytes_mut(Plane::Data, start, contents.len() as u64);
                place.ok_or(io::ErrorKind::InvalidData)?.copy_from_slice(contents);
            } else {
                let offset = offset - offset % PAGE;
                memory.map(
                    pages.clone(),
                    if has(elf::PF_X) { Rights::READ_EXECUTE } else { Rights::READ },
                    Some((&file, offset)),
                )?;
                self.modules.extend(has(elf::PF_X).then(|| Module {
                    path: path.into(),
                    code: pages,
                    offset,
                }));
            }
        }
        let interpreter =
            segments.iter().find_map(|segment| segment.interpreter(LE, &*bytes).ok()?);
        image.interpreter = interpreter.map(|name| OsStr::from_bytes(name).into());
        let mut symbols = parsed.symbols().filter(ObjectSymbol::is_global);
        image.main = symbols
            .find(|symbol| symbol.name_bytes() == Ok(b"main"))
            .map(|main| bias + main.address());
        Ok(image)
    }
}
