//! A launch or a copy that is read again, whole, once it is known to matter.

use cudatrace_trace::event::{Body, Buffer, Direction, Event, Note};
use cudatrace_trace::read::Error;

use super::scans::Subject;
use crate::findings::Sites;
use crate::model::Options;
use crate::pass::Pass;
use crate::values::{Work, describe_buffer};

pub struct Found {
    pub work: Work,
    /// Of a copy.
    pub direction: Option<Direction>,
    /// Each with its type and shape in words.
    buffers: Vec<(Buffer, String)>,
}

impl Found {
    pub fn read<const N: usize>(
        pass: Pass<'_>,
        index: usize,
        subjects: [Subject; N],
    ) -> Result<[Option<Self>; N], Error> {
        let (mut found, mut sites) = ([const { None }; N], Sites::default());
        pass.read(index, Options::with_tensors(), |model, event, _| {
            sites.add(event);
            let describe = |it: &Buffer| (*it, describe_buffer(it, model, event.op().map(|op| &**op)));
            for (subject, found) in subjects.iter().zip(&mut found) {
                let (work, direction, buffers) = match event {
                    Event::Launch(launch) if *subject == Subject::Launch(launch.id) => {
                        (Work::of_launch(sites.hold(launch)), None, launch.buffers.unwrap_or_default())
                    }
                    Event::Note(note @ Note { body: Body::Copy(copy), .. })
                        if Some(*subject) == copy.number.map(Subject::Copy) =>
                    {
                        (Work::of_copy(note), Some(copy.direction), copy.buffer.as_slice())
                    }
                    _ => continue,
                };
                *found = Some(Self { work, direction, buffers: buffers.iter().map(describe).collect() });
            }
        })?;
        Ok(found)
    }

    pub fn buffer_at(&self, address: u64) -> Option<&Buffer> {
        self.buffers.iter().map(|(buffer, _)| buffer).find(|buffer| (buffer.address..buffer.end()).contains(&address))
    }

    pub fn name_of(&self, buffer: &Buffer) -> &str {
        self.buffers.iter().find(|(own, _)| own.address == buffer.address).map_or("a buffer", |(_, name)| name)
    }
}
