//! Differential fault injection: the tests that rest on it, campaigns, and the order to try signals in.

mod campaign;
mod engine;
mod invariants;
mod rank;

pub use self::campaign::{Campaign, CampaignOptions, Counts, Example, Row, Sweep};
pub(crate) use self::engine::{Class, from_reset};
pub(crate) use self::invariants::{detection, encoding, guard};
pub use self::rank::Ranked;
