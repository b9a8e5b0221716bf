//! Readings of the machine's terms: their values, the inputs that they need, and their narrowest point.

mod cut;
mod plan;
mod support;
mod values;

pub use self::cut::narrowest;
pub use self::plan::Plan;
pub use self::support::{Claims, is_leaf, support};
pub use self::values::{Numbering, ValueSets};
