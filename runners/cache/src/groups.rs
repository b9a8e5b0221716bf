//! Disjoint sets of numbers.

/// Each number starts alone. A group is known by its least member.
pub struct Groups(Vec<usize>);

impl Groups {
    pub fn new(size: usize) -> Self {
        Self((0..size).collect())
    }

    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }

    pub fn join_all(&mut self, members: impl IntoIterator<Item = usize>) {
        members.into_iter().reduce(|first, other| {
            self.join(first, other);
            first
        });
    }
}
