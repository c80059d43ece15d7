//! Tells the file of a process that is only starting from one that is cut off.
//!
//! The recorder makes its file, locks it, and then writes its header and the process's entry at once.

use std::path::Path;
use std::time::{Duration, Instant};

use super::writers::{has_writer, is_locked};
use super::{Cause, Source};

/// How long after it was made a file is waited for.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);

/// Opens a recording's file in place, and waits for its beginning if that is still to come.
pub(super) fn open(path: &Path, patience: Duration) -> Result<Source, Cause> {
    let began = Instant::now();
    loop {
        let opened = Source::of_file(path);
        if opened.as_ref().map_or_else(|cause| !matches!(cause, Cause::CutHeader), |it| it.process.pid != 0) {
            return opened;
        }
        let file = path.metadata()?;
        // Another host's clock may be ahead of ours.
        let age = file.modified()?.elapsed().unwrap_or_default().max(began.elapsed());
        // Asking for the lock of an empty file could keep its process from getting it, so that comes last.
        let may_be_starting = file.len() == 0 && (age < patience || has_writer(path)) || is_locked(path);
        if !may_be_starting {
            // Its process may have written it and left since the last look.
            return Source::of_file(path);
        } else if age >= patience {
            return opened.map_err(|_| Cause::Starting);
        }
        std::thread::sleep(BETWEEN_LOOKS);
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use zerocopy::IntoBytes;

    use super::*;
    use crate::event::Process;
    use crate::format::{Entry, FileHeader};

    #[test]
    fn a_file_is_waited_for_at_each_stage_of_its_making_and_its_lock_left_free() {
        let entry = Entry::Process(Process { pid: 7, ..Process::default() }).to_block();
        let header = FileHeader { length: (size_of::<FileHeader>() + entry.len()) as u64, ..FileHeader::default() };
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let reader = std::thread::spawn(move || open(&path, Duration::from_secs(600)));
        // The pauses only let the reader see each stage; it must succeed whichever it sees.
        std::thread::sleep(4 * BETWEEN_LOOKS);
        file.as_file().try_lock().unwrap();
        for part in [&header.as_bytes()[..20], &header.as_bytes()[20..], &entry[..60], &entry[60..]] {
            std::thread::sleep(4 * BETWEEN_LOOKS);
            file.write_all(part).unwrap();
        }
        assert_eq!(reader.join().unwrap().unwrap().process.pid, 7);
    }
}
