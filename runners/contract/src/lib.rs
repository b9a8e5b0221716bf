//! Leakage contracts: their clauses, the traces that they give, and the check of compiled code against one.
//!
//! It is empty on targets other than x86-64 Linux.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

mod check;
pub mod clauses;
mod contract;
pub mod speculation;
pub mod trace;

pub use self::check::{check, replay};
pub use self::contract::{BadContract, Contract, Declaration};
