//! Runs x86-64 code, and says what it did and what that depended on.
//!
//! A [`Machine`] interprets lifted instructions, compiles those that run often, and reports an [`Event`]
//! wherever control, an address or an operand has a colour. It is empty on other targets.
#![cfg(all(target_arch = "x86_64", target_os = "linux"))]

pub mod assembly;
mod colour;
mod core;
mod event;
pub mod ir;
pub mod linux;
mod machine;
pub mod memory;
pub mod program;
pub mod symbolic;
mod symbols;
mod transient;
pub mod x86;

pub use self::colour::{Colours, Word};
pub use self::core::{Checkpoint, Leniency, Mark, Side, Tracking};
pub use self::event::{Event, Sight, Sights};
pub use self::machine::{Machine, Stop};
pub use self::symbols::Chain;
pub use self::x86::native::Call;
