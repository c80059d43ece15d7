//! Which buffers are used by several streams, or by branches of a graph that run side by side. A scan of one can catch
//! the other's work at any stage, as when cuDNN gives each group of a convolution a stream of its own.

use cudatrace_trace::event::{Buffer, GraphPlace};
use foldhash::HashMap;

use crate::values::Extents;

/// One buffer, from its allocation to its last use.
#[derive(Clone, Copy, Debug)]
pub struct Life(usize);

#[derive(Debug, Default)]
pub struct Sharing {
    /// Each with the place of its last launch, if that was a graph's.
    lives: Extents<(Life, Option<GraphPlace>)>,
    /// For each life, its stream; `None` once it is shared.
    streams: Vec<Option<u32>>,
    /// By a graph and two of its nodes, whether the first is before the second. Every replay asks again.
    ordered: HashMap<[u32; 3], bool>,
}

impl Sharing {
    /// `is_before` says whether that node of the launch's graph ends before the launch begins.
    pub fn add_launch(
        &mut self,
        buffer: &Buffer,
        stream: u32,
        place: Option<GraphPlace>,
        is_before: impl FnOnce(u32) -> bool,
    ) -> Life {
        let span = buffer.address..buffer.end();
        let known = self.lives.overlapping(span.clone()).next().filter(|(own, _)| *own == span && !buffer.new);
        if let Some((_, (life, last))) = known {
            let pair = std::mem::replace(last, place).zip(place);
            let is_ordered =
                pair.filter(|(last, own)| (last.id, last.replay) == (own.id, own.replay)).is_none_or(|(last, own)| {
                    *self.ordered.entry([own.id, last.node, own.node]).or_insert_with(|| is_before(last.node))
                });
            self.streams[life.0].take_if(|own| *own != stream || !is_ordered);
            return *life;
        }
        let life = Life(self.streams.len());
        self.streams.push(Some(stream));
        self.lives.insert(span, (life, place));
        life
    }

    pub fn add_copy(&mut self, part: &Buffer, stream: u32) {
        for (_, (life, _)) in self.lives.overlapping(part.address..part.end()) {
            self.streams[life.0].take_if(|own| *own != stream);
        }
    }

    pub fn is_shared(&self, life: Life) -> bool {
        self.streams[life.0].is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buffer() -> Buffer {
        Buffer { address: 4096, bytes: 512, ..Buffer::default() }
    }

    /// After these nodes of these replays, in a graph whose nodes 2 and 3 are side by side behind 1.
    fn is_shared_by(uses: &[(u64, u32)]) -> bool {
        let mut sharing = Sharing::default();
        let mut add = |&(replay, node): &(u64, u32)| {
            sharing.add_launch(&buffer(), 1, Some(GraphPlace { id: 1, replay, node }), |it| it == 1)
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
    fn a_copy_on_another_stream_shares_a_buffer_until_its_block_is_used_anew() {
        let mut sharing = Sharing::default();
        let old = sharing.add_launch(&buffer(), 1, None, |_| true);
        sharing.add_copy(&Buffer { address: 4100, bytes: 4, ..buffer() }, 2);
        let new = sharing.add_launch(&Buffer { new: true, ..buffer() }, 2, None, |_| true);
        assert_eq!([old, new].map(|life| sharing.is_shared(life)), [true, false]);
    }
}
