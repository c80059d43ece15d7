//! Reading a folder in which a process has made its file and not yet written to it.

use std::fs::File;
use std::time::{Duration, SystemTime};

use tempfile::tempdir;

use crate::{assert_has, cudatrace_in, done, saxpy};

#[test]
fn a_process_that_is_slow_to_start_is_told_from_a_file_that_is_cut_off() {
    let folder = tempdir().unwrap();
    done(cudatrace_in(&folder, &["record", "-o", "trace"]).arg(saxpy()).arg("3"));
    for (name, has_writer, cause) in [("late", true, "only starting"), ("cut", false, "cut off inside its header")] {
        let path = folder.path().join(format!("trace/{name}.ctrace"));
        // No descriptor that can write is opened here, since another test's child would inherit it for a moment.
        done(std::process::Command::new("touch").arg(&path));
        let file = File::open(&path).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        if has_writer {
            file.lock().unwrap();
        }
        let shown = done(&mut cudatrace_in(&folder, &["show", "trace"]));
        assert_eq!((shown.status.code(), shown.stdout.lines().count()), (Some(0), 3));
        assert_has(&shown.stderr, &["left out", name, cause]);
        assert_eq!(done(&mut cudatrace_in(&folder, &["why", "trace"])).status.code(), Some(3));
        let alone = done(cudatrace_in(&folder, &["show"]).arg(&path));
        assert_eq!(alone.status.code(), Some(2));
        assert_has(&alone.stderr, &[cause]);
        std::fs::remove_file(path).unwrap();
    }
}
