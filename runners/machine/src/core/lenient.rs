//! Accesses that would fault, as a CPU may run them before it takes the fault.

use super::Core;
use crate::colour::Word;
use crate::ir::Fault;
use crate::memory::canonical;

/// What becomes of an access that would fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leniency {
    /// A load gives 0, and a store is dropped.
    Zero,
    /// A load from the restricted page gives what is there, and a store to it is dropped.
    Contents,
    /// It goes to the address with bit 47 copied upwards.
    Canonical,
}

impl Core {
    /// The address that an access uses.
    #[inline(always)]
    pub(crate) fn used_address(&self, address: u64) -> u64 {
        if self.leniency == Some(Leniency::Canonical) { canonical(address) } else { address }
    }

    /// What a read gives that the guest may not make.
    #[cold]
    pub(super) fn refused_read<const COLOURED: bool>(
        &mut self,
        address: u64,
        size: u8,
    ) -> Result<Word, Fault> {
        match self.leniency {
            Some(Leniency::Zero) => Ok(Word::plain(0)),
            Some(Leniency::Contents) if self.memory.is_restricted(address, size.into()) => {
                let restriction = self.memory.restrict(None);
                let word = self.read::<COLOURED>(address, size);
                self.memory.restrict(restriction);
                word
            }
            _ if self.used_address(address) != address => {
                self.read::<COLOURED>(canonical(address), size)
            }
            _ => Err(Fault::Read(address)),
        }
    }

    /// Whether a store that the guest may not make is dropped, and does not fault.
    pub(crate) fn drops_store(&self, address: u64, size: u8) -> bool {
        match self.leniency {
            Some(Leniency::Zero) => true,
            Some(Leniency::Contents) => self.memory.is_restricted(address, size.into()),
            _ => false,
        }
    }

    #[cold]
    pub(super) fn refused_write<const COLOURED: bool>(
        &mut self,
        address: u64,
        size: u8,
        word: Word,
    ) -> Result<(), Fault> {
        if self.used_address(address) != address {
            return self.write::<COLOURED>(canonical(address), size, word);
        }
        self.drops_store(address, size).ok_or(Fault::Write(address))
    }
}
