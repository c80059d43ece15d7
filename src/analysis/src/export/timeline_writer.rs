//! What the formats that draw a timeline have in common.

use std::io;

use cudatrace_trace::event::{Event, Launch, Note};

use super::call_sites::CallSites;
use super::launches::Exported;
use crate::model::Span;
use crate::output::Error;
use crate::pass::Pass;
use crate::timeline::{self, Item};

/// A format that draws one process's timeline.
pub(super) trait TimelineWriter {
    fn launch(&mut self, launch: &Launch<'_>, site: Option<&str>) -> io::Result<()>;
    fn note(&mut self, note: &Note, site: Option<&str>) -> io::Result<()>;
    fn range(&mut self, span: &Span) -> io::Result<()>;

    fn write_process(
        &mut self,
        pass: Pass<'_>,
        index: usize,
        sites: &mut CallSites,
        done: &mut Exported,
    ) -> Result<(), Error> {
        sites.begin_process();
        timeline::read(pass, index, |item| {
            let written = match item {
                Item::Launch(launch) => {
                    done.count(launch);
                    self.launch(launch, sites.of(Event::Launch(launch)))
                }
                Item::Note(note) => self.note(note, sites.of(Event::Note(note))),
                Item::Range(span) => self.range(span),
            };
            written.map_err(Error::Write)
        })
    }
}
