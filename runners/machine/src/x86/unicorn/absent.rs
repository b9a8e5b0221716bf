//! Stands in for the Unicorn back end in a build without it.

use std::io;

use super::Instruction;
use super::code::Index;
use crate::core::Core;
use crate::ir::Fault;

pub(crate) enum Unicorn {}

impl Unicorn {
    pub fn new() -> io::Result<Self> {
        Err(io::Error::other("this cargo-leak was built without its `unicorn` feature"))
    }

    pub fn forget_code(&mut self) {
        match *self {}
    }

    pub fn execute(
        &mut self,
        _: &mut Core,
        _: Index,
        _: &Instruction,
    ) -> Result<Result<(), Fault>, String> {
        match *self {}
    }
}
