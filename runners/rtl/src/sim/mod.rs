//! Runs a compiled design, cycle by cycle, over its own bus.

mod bench;
mod bus;
mod model;
mod op;
mod probe;
mod tape;
mod watchdog;

pub(crate) use self::bench::{Bench, Checkpoint, Moment, Run};
pub(crate) use self::bus::enabled_bits;
pub(crate) use self::model::Wire;
pub(crate) use self::op::Op;
pub(crate) use self::probe::Probe;
pub(crate) use self::tape::{Tape, hex};
pub use self::watchdog::on_endless_loop;
