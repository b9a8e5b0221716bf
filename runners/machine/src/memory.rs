//! The checked program's address space, with two planes of colour beside it.
//!
//! Each [`Memory`] takes a slot of the host's address space that the kernel never hands out by itself.
//! In slot 0 a guest address is its host address, so copied instructions can run unchanged.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::colour::Colours;

pub const PAGE: u64 = 4096;
/// Guest addresses lie below this.
pub const WINDOW: u64 = 0xf000_0000;
/// The lowest address that Linux lets a process map.
pub const LOWEST: u64 = 0x1_0000;
const SLOT: u64 = 1 << 34;
/// From this size on, a mapping asks for huge pages.
const LARGE: u64 = 16 << 20;

static SLOTS_IN_USE: AtomicU64 = AtomicU64::new(0);

/// One of the three bytes that each guest address has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    Data,
    /// The bits that depend on a secret.
    Secret,
    /// The bits that depend on a public input.
    Public,
}

impl Plane {
    pub const ALL: [Self; 3] = [Self::Data, Self::Secret, Self::Public];

    /// The distance from the start of a slot.
    pub const fn offset(self) -> u64 {
        match self {
            Self::Data => 0,
            Self::Secret => 1 << 32,
            Self::Public => (1 << 32) + WINDOW,
        }
    }
}

/// What may be done with a page, with the bits of `mmap`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(pub u8);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const READ_WRITE: Self = Self(3);
    pub const EXECUTE: Self = Self(4);
    pub const READ_EXECUTE: Self = Self(5);

    pub fn allows(self, needed: Self) -> bool {
        self.0 & needed.0 == needed.0
    }

    fn on_host(self) -> i32 {
        match self {
            Self::NONE => libc::PROT_NONE,
            _ if self.allows(Self::WRITE) => libc::PROT_READ | libc::PROT_WRITE,
            _ => libc::PROT_READ,
        }
    }
}

/// Fewer rights for one read-write page. Only interpreted instructions obey it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restriction {
    pub page: u64,
    pub rights: Rights,
}

/// The address with bit 47 copied upwards.
pub fn canonical(address: u64) -> u64 {
    ((address << 16) as i64 >> 16) as u64
}

/// The mapped regions: each start, with its end and rights.
type Regions = BTreeMap<u64, (u64, Rights)>;

/// What [`Memory::restore`] goes back to.
pub struct Snapshot {
    regions: Regions,
    /// The writable pages that are not all zero.
    pages: Vec<(u64, Vec<u8>)>,
}

pub struct Memory {
    base: u64,
    regions: Regions,
    /// Each page's rights: `regions` again, for speed.
    rights: Box<[u8]>,
    /// Where the layout has changed since the snapshot.
    changed: Vec<Range<u64>>,
    /// What read-only regions held before such a change, oldest first.
    displaced: Vec<(u64, Vec<u8>)>,
    /// Counts the changes to read-only regions, which compiled code takes for constants.
    constants_changed: u64,
    has_snapshot: bool,
    restriction: Option<Restriction>,
}

fn overlaps(regions: &Regions, range: &Range<u64>) -> Vec<(Range<u64>, Rights)> {
    let before = regions.range(..range.end).rev();
    let touching = before.take_while(|(_, (end, _))| *end > range.start);
    let mut found: Vec<_> = touching
        .map(|(&start, &(end, rights))| (start.max(range.start)..end.min(range.end), rights))
        .collect();
    found.reverse();
    found
}

/// The whole pages that hold a range of bytes.
pub fn pages_of(address: u64, length: u64) -> Range<u64> {
    let end = address.saturating_add(length).checked_next_multiple_of(PAGE).unwrap_or(u64::MAX);
    address & !(PAGE - 1)..end
}

impl Memory {
    /// An empty address space, in the lowest free slot.
    pub fn new() -> io::Result<Self> {
        let taken = SLOTS_IN_USE
            .try_update(Ordering::AcqRel, Ordering::Acquire, |used| {
                Some(used | used.checked_add(1)?)
            })
            .map_err(|_| io::Error::other("more than 64 programs are loaded at once"))?;
        Ok(Self {
            base: u64::from(taken.trailing_ones()) * SLOT,
            regions: Regions::new(),
            rights: vec![0; (WINDOW / PAGE) as usize].into(),
            changed: Vec::new(),
            displaced: Vec::new(),
            constants_changed: 0,
            has_snapshot: false,
            restriction: None,
        })
    }

    /// Whether guest addresses are host addresses.
    pub fn is_direct(&self) -> bool {
        self.base == 0
    }

    pub(crate) fn constants_changed(&self) -> u64 {
        self.constants_changed
    }

    #[inline(always)]
    pub fn host(&self, plane: Plane, address: u64) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut((self.base + plane.offset() + address) as usize)
    }

    /// The mapped parts of a range, lowest first.
    pub fn regions(&self, range: Range<u64>) -> Vec<(Range<u64>, Rights)> {
        overlaps(&self.regions, &range)
    }

    /// The lowest free range of this length at or above `from`.
    pub fn find_free(&self, from: u64, length: u64) -> Option<u64> {
        let mut start = from;
        for (region, _) in self.regions(from..WINDOW) {
            if region.start - start >= length {
                break;
            }
            start = region.end;
        }
        (length <= WINDOW - start).then_some(start)
    }

    /// Records new rights for a range of pages, or that it is unmapped.
    fn record(&mut self, range: &Range<u64>, rights: Option<Rights>) {
        for (part, old) in self.regions(range.clone()) {
            if old != Rights::NONE && !old.allows(Rights::WRITE) {
                self.constants_changed += 1;
                if self.has_snapshot {
                    let bytes = self.slice(Plane::Data, part.clone()).to_vec();
                    self.displaced.push((part.start, bytes));
                }
            }
            let (&start, &(end, _)) =
                self.regions.range(..=part.start).next_back().expect("overlaps");
            self.regions.remove(&start);
            let rest =
                [start..part.start, part.end..end].into_iter().filter(|rest| !rest.is_empty());
            self.regions.extend(rest.map(|rest| (rest.start, (rest.end, old))));
        }
        self.regions.extend(rights.map(|rights| (range.start, (range.end, rights))));
        let pages = (range.start / PAGE) as usize..(range.end / PAGE) as usize;
        self.rights[pages].fill(rights.map_or(0, |rights| rights.0));
        if self.changed.last() != Some(range) {
            self.changed.push(range.clone());
        }
    }

    fn check_range(range: &Range<u64>) -> io::Result<usize> {
        let aligned = (range.start | range.end).is_multiple_of(PAGE);
        if aligned && LOWEST <= range.start && range.start < range.end && range.end <= WINDOW {
            Ok((range.end - range.start) as usize)
        } else {
            Err(io::Error::from_raw_os_error(libc::ENOMEM))
        }
    }

    /// Maps pages of zeros, or of a file from an offset, in place of what was there.
    pub fn map(
        &mut self,
        range: Range<u64>,
        rights: Rights,
        file: Option<(&File, u64)>,
    ) -> io::Result<()> {
        let length = Self::check_range(&range)?;
        self.unmap(range.clone())?;
        for plane in Plane::ALL {
            let file = file.filter(|_| plane == Plane::Data);
            let protection =
                if plane == Plane::Data { rights } else { Rights::READ_WRITE }.on_host();
            let flags = libc::MAP_PRIVATE | libc::MAP_FIXED_NOREPLACE | libc::MAP_NORESERVE;
            let (flags, descriptor, offset) = match file {
                Some((file, offset)) => (flags, file.as_raw_fd(), offset as i64),
                None => (flags | libc::MAP_ANONYMOUS, -1, 0),
            };
            let host = self.host(plane, range.start).cast();
            // SAFETY: `MAP_FIXED_NOREPLACE` never disturbs an existing mapping.
            if unsafe { libc::mmap(host, length, protection, flags, descriptor, offset) } != host {
                let error = io::Error::last_os_error();
                Plane::ALL
                    .iter()
                    .take_while(|done| **done != plane)
                    .for_each(|done| self.release(*done, &range));
                return Err(error);
            }
            if length as u64 >= LARGE {
                // SAFETY: only a hint, about the pages just mapped.
                unsafe { libc::madvise(host, length, libc::MADV_HUGEPAGE) };
            }
        }
        self.record(&range, Some(rights));
        Ok(())
    }

    fn release(&self, plane: Plane, range: &Range<u64>) {
        // SAFETY: callers pass pages that this memory mapped, and hold no slice of them.
        unsafe {
            libc::munmap(self.host(plane, range.start).cast(), (range.end - range.start) as usize)
        };
    }

    pub fn unmap(&mut self, range: Range<u64>) -> io::Result<()> {
        Self::check_range(&range)?;
        for (part, _) in self.regions(range) {
            self.record(&part, None);
            Plane::ALL.into_iter().for_each(|plane| self.release(plane, &part));
        }
        Ok(())
    }

    /// Changes the rights of the mapped pages in a range.
    pub fn protect(&mut self, range: Range<u64>, rights: Rights) -> io::Result<()> {
        Self::check_range(&range)?;
        for (part, _) in self.regions(range).into_iter().filter(|(_, old)| *old != rights) {
            self.record(&part, Some(rights));
            let (host, length) = (self.host(Plane::Data, part.start), part.end - part.start);
            // SAFETY: the pages belong to this memory, and `&mut self` rules out slices of them.
            if unsafe { libc::mprotect(host.cast(), length as usize, rights.on_host()) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }

    /// Restricts one read-write page, or none, and gives the restriction that this replaces.
    /// Lift it before that page is mapped or protected anew.
    pub fn restrict(&mut self, restriction: Option<Restriction>) -> Option<Restriction> {
        let old = self.restriction.take();
        if let Some(Restriction { page, .. }) = old {
            self.rights[(page / PAGE) as usize] = Rights::READ_WRITE.0;
        }
        self.restriction = restriction.filter(|new| self.permits(new.page, 1, Rights::READ_WRITE));
        if let Some(Restriction { page, rights }) = self.restriction {
            self.rights[(page / PAGE) as usize] &= rights.0;
        }
        old
    }

    /// Whether a range touches the restricted page.
    pub fn is_restricted(&self, address: u64, length: u64) -> bool {
        self.restriction.is_some_and(|only| pages_of(address, length).contains(&only.page))
    }

    /// Makes a range of writable pages zero and colourless.
    pub fn discard(&mut self, range: Range<u64>) {
        for (part, _) in self.regions(range).into_iter().filter(|(_, r)| r.allows(Rights::WRITE)) {
            for plane in Plane::ALL {
                let (host, length) = (self.host(plane, part.start), part.end - part.start);
                // SAFETY: the pages belong to this memory, and `&mut self` rules out slices of them.
                unsafe { libc::madvise(host.cast(), length as usize, libc::MADV_DONTNEED) };
            }
        }
    }

    /// Whether every byte of a range has these rights.
    #[inline(always)]
    pub fn permits(&self, address: u64, length: u64, needed: Rights) -> bool {
        let Some(last) = address.checked_add(length.saturating_sub(1)) else { return false };
        let page = |address: u64| (address / PAGE) as usize;
        let allows = |rights: &u8| Rights(*rights).allows(needed);
        if page(address) == page(last) {
            return length == 0 || self.rights.get(page(address)).is_some_and(allows);
        }
        self.rights.get(page(address)..=page(last)).is_some_and(|pages| pages.iter().all(allows))
    }

    /// Whether a range can be read and none of it written, so that it has no colour.
    pub fn is_constant(&self, address: u64, length: u64) -> bool {
        self.permits(address, length, Rights::READ)
            && pages_of(address, length)
                .step_by(PAGE as usize)
                .all(|page| !self.permits(page, 1, Rights::WRITE))
            && !self.is_restricted(address, length)
    }

    /// Only for mapped ranges whose rights are not `NONE`.
    fn slice(&self, plane: Plane, range: Range<u64>) -> &[u8] {
        // SAFETY: such pages are readable on the host, and only `&mut self` changes them.
        unsafe {
            std::slice::from_raw_parts(
                self.host(plane, range.start),
                (range.end - range.start) as usize,
            )
        }
    }

    /// The bytes of one plane, if the guest may read them.
    pub fn bytes(&self, plane: Plane, address: u64, length: u64) -> Option<&[u8]> {
        match length {
            0 => Some(&[]),
            _ => self
                .permits(address, length, Rights::READ)
                .then(|| self.slice(plane, address..address + length)),
        }
    }

    /// The bytes of one plane, if the guest may write them.
    pub fn bytes_mut(&mut self, plane: Plane, address: u64, length: u64) -> Option<&mut [u8]> {
        if length == 0 {
            return Some(&mut []);
        }
        // SAFETY: writable pages are mapped read-write in every plane, and the slice borrows `self`.
        let bytes = || unsafe {
            std::slice::from_raw_parts_mut(self.host(plane, address), length as usize)
        };
        self.permits(address, length, Rights::WRITE).then(bytes)
    }

    /// A little-endian integer of up to eight bytes, if the guest may read it.
    #[inline(always)]
    pub fn read(&self, plane: Plane, address: u64, size: u8) -> Option<u64> {
        // SAFETY: the range was just checked.
        self.permits(address, size.into(), Rights::READ)
            .then(|| unsafe { self.read_unchecked(plane, address, size) })
    }

    /// # Safety
    /// The guest must be permitted to read or write the `size` bytes, at most eight.
    #[inline(always)]
    pub(crate) unsafe fn read_unchecked(&self, plane: Plane, address: u64, size: u8) -> u64 {
        let host = self.host(plane, address);
        // SAFETY: the caller's promise.
        unsafe {
            match size {
                8 => host.cast::<u64>().read_unaligned(),
                4 => host.cast::<u32>().read_unaligned().into(),
                1 => host.read().into(),
                _ => (0..size)
                    .fold(0, |sum, i| sum | u64::from(host.add(i.into()).read()) << (8 * i)),
            }
        }
    }

    /// # Safety
    /// The guest must be permitted to write the `size` bytes, at most eight.
    #[inline(always)]
    pub(crate) unsafe fn write_unchecked(
        &mut self,
        plane: Plane,
        address: u64,
        size: u8,
        value: u64,
    ) {
        let host = self.host(plane, address);
        // SAFETY: the caller's promise.
        unsafe {
            match size {
                8 => host.cast::<u64>().write_unaligned(value),
                4 => host.cast::<u32>().write_unaligned(value as u32),
                1 => host.write(value as u8),
                _ => (0..size).for_each(|i| host.add(i.into()).write((value >> (8 * i)) as u8)),
            }
        }
    }

    /// Copies all three planes of a range, if the guest may.
    pub(crate) fn copy(&mut self, from: u64, to: u64, length: u64) -> Option<()> {
        let permitted =
            self.permits(from, length, Rights::READ) && self.permits(to, length, Rights::WRITE);
        for plane in Plane::ALL.into_iter().filter(|_| permitted && length > 0) {
            // SAFETY: both ranges were just checked, and `copy` lets them overlap.
            unsafe {
                std::ptr::copy(self.host(plane, from), self.host(plane, to), length as usize)
            };
        }
        permitted.then_some(())
    }

    /// The colours that any byte of a readable range has.
    pub fn colours_in(&self, address: u64, length: u64) -> Option<Colours> {
        if self.is_constant(address, length) {
            return Some(Colours::NONE);
        }
        let any = |plane| {
            Some(self.bytes(plane, address, length)?.iter().fold(0, |all, bits| all | bits))
        };
        Some(Colours::of(any(Plane::Secret)?.into(), any(Plane::Public)?.into()))
    }

    /// Remembers the contents, which must have no colour. The range `unused` is taken to be zero.
    pub fn snapshot(&mut self, unused: Range<u64>) -> Snapshot {
        let writable = self.regions(0..WINDOW).into_iter().filter(|(_, r)| r.allows(Rights::WRITE));
        let pages = writable
            .flat_map(|(region, _)| region.step_by(PAGE as usize))
            .filter(|page| !unused.contains(page))
            .map(|page| (page, self.slice(Plane::Data, page..page + PAGE)))
            .filter(|(_, bytes)| **bytes != [0; PAGE as usize])
            .map(|(page, bytes)| (page, bytes.to_vec()))
            .collect();
        self.changed.clear();
        self.displaced.clear();
        self.has_snapshot = true;
        Snapshot { regions: self.regions.clone(), pages }
    }

    /// Stops keeping what going back to the snapshot would need.
    pub fn forget_snapshot(&mut self) {
        self.has_snapshot = false;
    }

    /// Goes back to the latest snapshot.
    pub fn restore(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let (changed, displaced) =
            (std::mem::take(&mut self.changed), std::mem::take(&mut self.displaced));
        self.has_snapshot = false;
        let mut remapped = Vec::new();
        for range in changed {
            self.unmap(range.clone())?;
            for (part, rights) in overlaps(&snapshot.regions, &range) {
                self.map(part.clone(), Rights::READ_WRITE, None)?;
                remapped.push((part, rights));
            }
        }
        self.discard(0..WINDOW);
        // Newest first, so that what a page held at the snapshot is written last.
        for (start, bytes) in displaced.iter().rev() {
            for (part, rights) in overlaps(&snapshot.regions, &(*start..start + bytes.len() as u64))
            {
                let old = &bytes[(part.start - start) as usize..(part.end - start) as usize];
                if !rights.allows(Rights::WRITE) {
                    self.write_data(part.start, old);
                }
            }
        }
        for (page, bytes) in &snapshot.pages {
            self.write_data(*page, bytes);
        }
        for (part, rights) in remapped {
            self.protect(part, rights)?;
        }
        self.regions.clone_from(&snapshot.regions);
        self.changed.clear();
        self.has_snapshot = true;
        Ok(())
    }

    fn write_data(&mut self, address: u64, bytes: &[u8]) {
        let target = self.bytes_mut(Plane::Data, address, bytes.len() as u64);
        target.expect("the snapshot's pages were made writable").copy_from_slice(bytes);
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for (region, _) in self.regions(0..WINDOW) {
            Plane::ALL.into_iter().for_each(|plane| self.release(plane, &region));
        }
        SLOTS_IN_USE.fetch_and(!(1 << (self.base / SLOT)), Ordering::AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restoring_undoes_writes_colours_and_changes_of_layout() {
        let mut memory = Memory::new().unwrap();
        memory.map(0x10000..0x14000, Rights::READ_WRITE, None).unwrap();
        memory.bytes_mut(Plane::Data, 0x10000, 0x3000).unwrap().fill(7);
        memory.protect(0x10000..0x11000, Rights::READ).unwrap();
        let snapshot = memory.snapshot(0..0);
        for _ in 0..2 {
            memory.protect(0x10000..0x11000, Rights::READ_WRITE).unwrap();
            memory.bytes_mut(Plane::Data, 0x10000, 0x4000).unwrap().fill(9);
            memory.bytes_mut(Plane::Secret, 0x10000, 0x4000).unwrap().fill(1);
            memory.unmap(0x12000..0x13000).unwrap();
            memory.map(0x20000..0x21000, Rights::READ_WRITE, None).unwrap();
            memory.restore(&snapshot).unwrap();
            let bytes = [0x10000, 0x11000, 0x12000, 0x13000, 0x20000]
                .map(|a| memory.read(Plane::Data, a, 1));
            assert_eq!(bytes, [Some(7), Some(7), Some(7), Some(0), None]);
            assert_eq!(memory.colours_in(0x10000, 0x4000), Some(Colours::NONE));
            assert!(memory.is_constant(0x10000, PAGE));
        }
    }
}
