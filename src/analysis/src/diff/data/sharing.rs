//! Which buffers several streams use. A scan of one can catch another stream's work at any stage, as when cuDNN gives
//! each group of a convolution a stream of its own.

use cudatrace_trace::event::Buffer;

use crate::values::Extents;

/// One buffer, from its allocation to its last use.
#[derive(Clone, Copy, Debug)]
pub struct Life(usize);

#[derive(Debug, Default)]
pub struct Sharing {
    lives: Extents<Life>,
    /// For each life, its stream; `None` once it has had two.
    streams: Vec<Option<u32>>,
}

impl Sharing {
    pub fn add_launch(&mut self, buffer: &Buffer, stream: u32) -> Life {
        let span = buffer.address..buffer.end();
        let known = self.lives.overlapping(span.clone()).next().filter(|(own, _)| *own == span && !buffer.new);
        if let Some((_, &mut life)) = known {
            self.streams[life.0].take_if(|own| *own != stream);
            return life;
        }
        let life = Life(self.streams.len());
        self.streams.push(Some(stream));
        self.lives.insert(span, life);
        life
    }

    pub fn add_copy(&mut self, part: &Buffer, stream: u32) {
        for (_, life) in self.lives.overlapping(part.address..part.end()) {
            self.streams[life.0].take_if(|own| *own != stream);
        }
    }

    pub fn is_shared(&self, life: Life) -> bool {
        self.streams[life.0].is_none()
    }
}
