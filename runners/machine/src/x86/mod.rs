//! All that is particular to x86-64.

pub(crate) mod code;
pub mod cpuid;
pub(crate) mod lift;
pub(crate) mod native;
pub mod state;
mod strings;
#[cfg_attr(not(feature = "unicorn"), path = "unicorn/absent.rs")]
pub(crate) mod unicorn;

pub use code::{Flow, Instruction, System, Transfer};
