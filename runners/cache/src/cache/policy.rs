//! What one set does when a line is touched.

use serde::{Deserialize, Serialize};

/// How a set chooses the line that a miss evicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Policy {
    /// The line touched longest ago.
    Lru,
    /// The line brought in longest ago.
    Fifo,
    /// The way that a tree of bits leads to, even while another is empty.
    Plru,
    /// The lowest empty way, and otherwise as `Plru`.
    PlruFill,
}

/// An empty way. Lines are numbered from 1.
pub const EMPTY: u64 = 0;

impl Policy {
    pub const NAMED: [(&str, Self); 4] = [
        ("lru", Self::Lru),
        ("fifo", Self::Fifo),
        ("plru", Self::Plru),
        ("plru-fill", Self::PlruFill),
    ];

    pub fn has_tree(self) -> bool {
        matches!(self, Self::Plru | Self::PlruFill)
    }

    /// How many words a set takes: its ways, then its tree. All zero is an empty set.
    pub(crate) fn words(self, ways: usize) -> usize {
        ways + if self.has_tree() { ways.div_ceil(64) } else { 0 }
    }

    /// How many different lines a set that starts empty is sure to keep.
    pub(crate) fn capacity(self, ways: usize) -> usize {
        // The tree only leads back to a way once each node above it has been turned by another line.
        if self == Self::Plru { ways.ilog2() as usize + 1 } else { ways }
    }

    /// Touches a line, and says whether it was there.
    #[inline]
    pub(crate) fn touch(self, set: &mut [u64], ways: usize, line: u64) -> bool {
        let (lines, tree) = set.split_at_mut(ways);
        let end =
            lines.iter().position(|held| *held == line || (*held == EMPTY && self != Self::Plru));
        let hit = end.is_some_and(|way| lines[way] == line);
        match self {
            Self::Fifo if hit => {}
            // Youngest first.
            Self::Lru | Self::Fifo => {
                let moved = &mut lines[..=end.unwrap_or(ways - 1)];
                moved.iter_mut().fold(line, |younger, way| std::mem::replace(way, younger));
            }
            Self::Plru | Self::PlruFill => {
                // Node `n` has the halves `2n` and `2n + 1`, and way `w` is the leaf `ways + w`.
                let mut node = end.map_or(1, |way| ways + way);
                while node < ways {
                    node = 2 * node + (tree[node / 64] >> (node % 64) & 1) as usize;
                }
                lines[node - ways] = line;
                while node > 1 {
                    let (away, parent) = (!node as u64 & 1, node / 2);
                    let (word, bit) = (&mut tree[parent / 64], parent % 64);
                    *word = *word & !(1 << bit) | away << bit;
                    node = parent;
                }
            }
        }
        hit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_four_policies_differ() {
        let expected = ["MMMMHMMHHM", "MMMMHMMMHM", "MMMMHMMHMM", "MMMMHMHHHM"];
        for ((_, policy), expected) in Policy::NAMED.into_iter().zip(expected) {
            let mut set = vec![EMPTY; policy.words(4)];
            let touch = |line: u64| if policy.touch(&mut set, 4, line + 1) { 'H' } else { 'M' };
            assert_eq!(String::from_iter([0, 1, 2, 3, 1, 4, 0, 1, 3, 2].map(touch)), expected);
        }
    }

    #[test]
    fn a_set_keeps_as_many_lines_as_its_capacity_and_no_more() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (_, policy) in Policy::NAMED {
            for ways in [1, 2, 4, 8] {
                let mut evicts = |lines: usize| {
                    (0..2000).any(|_| {
                        let mut set = vec![EMPTY; policy.words(ways)];
                        let touch =
                            |_: &u8| !policy.touch(&mut set, ways, rng.u64(1..=lines as u64));
                        (0..40).filter(touch).count() > lines
                    })
                };
                let capacity = policy.capacity(ways);
                assert!(!evicts(capacity) && evicts(capacity + 1), "{policy:?} {ways}");
            }
        }
    }
}
