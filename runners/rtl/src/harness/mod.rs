//! Wraps a block so that it can be driven, and compiles it into a model.

mod build;
mod buses;
mod ports;
mod wrapper;

pub(crate) use self::build::Harness;
pub(crate) use self::buses::BusPort;
pub(crate) use self::ports::{Pin, Response, Wiring};
pub(crate) use self::wrapper::{HARNESS, Instantiation};
