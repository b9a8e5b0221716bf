//! The system calls that change the address space.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use syscalls::Sysno;

use super::calls::{Call, Denial, Reply};
use super::{EXECUTABLE, HEAP, MAPPINGS, Module, Process};
use crate::memory::{PAGE, Plane, Rights, pages_of};

const NO_MEMORY: Denial = Denial::Errno(libc::ENOMEM);

impl Process {
    pub(super) fn move_heap_end(&mut self, call: &mut Call) -> u64 {
        let wanted = call.argument(0);
        if HEAP.contains(&wanted) {
            let [old, new] = [self.heap_end, wanted].map(|end| end.next_multiple_of(PAGE));
            let memory = call.machine.memory_mut();
            let moved = old == new
                || if old < new {
                    memory.map(old..new, Rights::READ_WRITE, None)
                } else {
                    memory.unmap(new..old)
                }
                .is_ok();
            self.heap_end = if moved { wanted } else { self.heap_end };
        }
        self.heap_end
    }

    fn rights(&self, protection: i32) -> Result<Rights, Denial> {
        let rights = Rights(protection as u8 & 7);
        if rights.allows(Rights::EXECUTE) && (self.started || rights.allows(Rights::WRITE)) {
            return Err(Denial::Fatal(
                "made memory executable, and generated code is not supported".into(),
            ));
        }
        Ok(if rights == Rights::NONE { rights } else { Rights(rights.0 | Rights::READ.0) })
    }

    fn free_pages(&self, call: &Call, length: u64) -> Result<Range<u64>, Denial> {
        let length = pages_of(0, length).end;
        let start = call
            .machine
            .memory()
            .find_free(if self.started { MAPPINGS } else { EXECUTABLE }, length);
        start
            .map(|start| start..start + length)
            .filter(|pages| pages.end <= HEAP.start)
            .ok_or(NO_MEMORY)
    }

    pub(super) fn map(&mut self, call: &mut Call) -> Reply {
        let (length, rights, flags) =
            (call.argument(1), self.rights(call.integer(2))?, call.integer(3));
        let pages = match flags & libc::MAP_FIXED {
            0 => self.free_pages(call, length)?,
            _ => pages_of(call.argument(0), length),
        };
        if flags & libc::MAP_ANONYMOUS != 0 {
            call.machine.memory_mut().map(pages.clone(), rights, None)?;
            return Ok(pages.start);
        }
        let (source, offset) = (self.files.regular(call.integer(4))?, call.argument(5));
        let memory = call.machine.memory_mut();
        if rights.allows(Rights::WRITE) {
            // A copy, since going back to a snapshot starts from pages of zeros.
            memory.map(pages.clone(), rights, None)?;
            let contents =
                source.file.metadata()?.len().saturating_sub(offset).min(pages.end - pages.start);
            source.file.read_exact_at(
                memory.bytes_mut(Plane::Data, pages.start, contents).ok_or(NO_MEMORY)?,
                offset,
            )?;
        } else {
            memory.map(pages.clone(), rights, Some((&source.file, offset)))?;
        }
        if rights.allows(Rights::EXECUTE) {
            self.modules.push(Module { path: source.path.clone(), code: pages.clone(), offset });
        }
        Ok(pages.start)
    }

    pub(super) fn change_mapping(&mut self, name: Sysno, call: &mut Call) -> Reply {
        let pages = pages_of(call.argument(0), call.argument(1));
        match name {
            _ if pages.is_empty() => {}
            Sysno::munmap => call.machine.memory_mut().unmap(pages)?,
            Sysno::mprotect => {
                let rights = self.rights(call.integer(2))?;
                call.machine.memory_mut().protect(pages, rights)?;
            }
            _ => match call.integer(2) {
                libc::MADV_DONTNEED => call.machine.memory_mut().discard(pages),
                // Libraries try advice that does not exist, to see whether other advice is heeded.
                ..0 => return Err(Denial::Errno(libc::EINVAL)),
                _ => {}
            },
        }
        Ok(0)
    }

    /// Resizes a mapping where it is. `realloc` copies it if that fails.
    pub(super) fn remap(&mut self, call: &mut Call) -> Reply {
        let start = call.argument(0);
        let [old, new] = [1, 2].map(|number| pages_of(start, call.argument(number)).end);
        let memory = call.machine.memory_mut();
        if new < old {
            memory.unmap(new..old)?;
        } else if new > old {
            if new > HEAP.start || !memory.regions(old..new).is_empty() {
                return Err(NO_MEMORY);
            }
            memory.map(old..new, Rights::READ_WRITE, None)?;
        }
        Ok(start)
    }
}
