//! Which buffers are used by work that runs side by side, on several streams or branches of a graph. A scan of one can
//! catch the other's work at any stage, as when cuDNN gives each group of a convolution a stream of its own.

use cudatrace_trace::event::Buffer;
use foldhash::HashMap;

use crate::values::{Extents, User};

/// One buffer, from its allocation to its last use.
#[derive(Clone, Copy, Debug)]
pub struct Life(usize);

/// If each user of a buffer is behind the one before, they all take turns. `races_with` says whether nothing orders the
/// present one behind an earlier one.
#[derive(Debug, Default)]
pub struct Sharing {
    /// Each with its last user.
    lives: Extents<(Life, User)>,
    /// By life.
    shared: Vec<bool>,
    /// By a graph and two of its nodes, whether they race. Every replay asks again.
    races: HashMap<[u32; 3], bool>,
}

impl Sharing {
    pub fn add_launch(&mut self, buffer: &Buffer, user: User, races_with: impl Fn(User) -> bool) -> Life {
        let span = buffer.address..buffer.end();
        let known = self.lives.overlapping(span.clone()).next().filter(|(own, _)| *own == span && !buffer.new);
        let Some((_, (life, last))) = known else {
            let life = Life(self.shared.len());
            self.shared.push(false);
            self.lives.insert(span, (life, user));
            return life;
        };
        let last = std::mem::replace(last, user);
        self.shared[life.0] |= match last.1.zip(user.1).filter(|(a, b)| (a.id, a.replay) == (b.id, b.replay)) {
            Some((a, b)) => *self.races.entry([a.id, a.node, b.node]).or_insert_with(|| races_with(last)),
            None => races_with(last),
        };
        *life
    }

    pub fn add_copy(&mut self, part: &Buffer, user: User, races_with: impl Fn(User) -> bool) {
        for (_, (life, last)) in self.lives.overlapping(part.address..part.end()) {
            self.shared[life.0] |= races_with(std::mem::replace(last, user));
        }
    }

    pub fn is_shared(&self, life: Life) -> bool {
        self.shared[life.0]
    }
}

#[cfg(test)]
mod tests {
    use cudatrace_trace::event::GraphPlace;

    use super::*;
    use crate::model::StreamOp;

    fn buffer() -> Buffer {
        Buffer { address: 4096, bytes: 512, ..Buffer::default() }
    }

    /// After these nodes of these replays, in a graph whose nodes 2 and 3 are side by side behind 1.
    fn is_shared_by(uses: &[(u64, u32)]) -> bool {
        let mut sharing = Sharing::default();
        let mut add = |&(replay, node): &(u64, u32)| {
            let races_with = |last: User| last.1.is_some_and(|last| last.replay == replay && last.node != 1);
            sharing.add_launch(&buffer(), (StreamOp::default(), Some(GraphPlace { id: 1, replay, node })), races_with)
        };
        let lives = Vec::from_iter(uses.iter().map(&mut add));
        sharing.is_shared(lives[0])
    }

    #[test]
    fn only_branches_of_one_replay_share_a_buffer() {
        assert!(is_shared_by(&[(1, 1), (1, 2), (1, 3)]));
        assert!(!is_shared_by(&[(1, 1), (1, 3), (2, 1), (2, 3)]));
        assert!(!is_shared_by(&[(1, 2), (2, 3)]));
    }

    #[test]
    fn a_copy_that_races_shares_a_buffer_until_its_block_is_used_anew() {
        let mut sharing = Sharing::default();
        let old = sharing.add_launch(&buffer(), User::default(), |_| true);
        sharing.add_copy(&Buffer { address: 4100, bytes: 4, ..buffer() }, User::default(), |_| true);
        let new = sharing.add_launch(&Buffer { new: true, ..buffer() }, User::default(), |_| true);
        assert_eq!([old, new].map(|life| sharing.is_shared(life)), [true, false]);
    }
}
