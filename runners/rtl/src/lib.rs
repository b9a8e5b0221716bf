//! cargo-leak's RTL runner. It reads a block's register specs and sources, generates and compiles a
//! harness, and tests the block's invariants. It returns data, and never prints.
//!
//! [`blocks`] finds what an `[[rtl]]` entry names. A [`Block`] lists its tests, runs its audits,
//! and builds a [`Setup`]. A [`Lab`] loads that and runs the simulated tests; a design can crash or
//! loop, so a lab belongs in a process of its own.

mod audits;
mod block;
mod cache;
mod checks;
mod config;
mod error;
mod faults;
mod harness;
mod invariant;
mod jobs;
mod lab;
mod map;
mod netlist;
mod plan;
mod setup;
mod sim;
mod sources;
mod spec;
mod tree;
mod verilator;
mod workload;

pub use audits::{Audit, Remark};
pub use block::{Block, blocks};
pub use config::{Allow, Defines, Encoding, Entry, Guard, Protocol, Scalar, Site};
pub use error::{Error, Result};
pub use faults::{Campaign, CampaignOptions, Counts, Example, Ranked, Row, Sweep};
pub use invariant::{Invariant, Test};
pub use jobs::each;
pub use lab::Lab;
pub use plan::{Gap, Plan};
pub use setup::Setup;
pub use sim::on_endless_loop;
pub use spec::{Countermeasure, Field, Lock, OnRead, OnWrite, Register, Surface, Untested, Window};
