//! Assembly programs through the whole engine: exact counts, and every method against brute force.

mod binary;
mod counts;
mod generate;
mod soundness;
