//! A command on a pseudo-terminal, and an emulator that shows what a user would see.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::running::eventually;
use crate::{TIMEOUT, wrapped};

/// The command is killed when this is dropped.
pub struct Terminal {
    child: Child,
    master: File,
    /// Holding the command's end open keeps the terminal's modes after the command has gone.
    slave: OwnedFd,
    first_modes: LocalModes,
    emulator: Arc<Mutex<vt100::Parser>>,
}

impl Terminal {
    pub fn start(command: &Command, rows: u16, columns: u16) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        termios::tcsetwinsize(&master, size(rows, columns)).unwrap();
        let first_modes = termios::tcgetattr(&slave).unwrap().local_modes;
        let end = || slave.try_clone().unwrap();
        // As its controlling terminal, this one tells the command of each new size.
        let mut command = wrapped(&["setsid", "--ctty"], command);
        let child = command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let emulator =
            Arc::new(Mutex::new(vt100::Parser::new(rows.try_into().unwrap(), columns.try_into().unwrap(), 0)));
        let (mut output, shared) = (master.try_clone().unwrap(), emulator.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = output.read(&mut bytes) {
                shared.lock().unwrap().process(&bytes[..len]);
            }
        });
        Self { child, master, slave, first_modes, emulator }
    }

    pub fn screen(&self) -> vt100::Screen {
        self.emulator.lock().unwrap().screen().clone()
    }

    /// The screen's lines, with one space between words and at each end, so that columns do not matter.
    fn text(&self) -> String {
        let screen = self.screen();
        let line = |row: String| format!(" {} \n", Vec::from_iter(row.split_whitespace()).join(" "));
        screen.rows(0, screen.size().1.get()).map(line).collect()
    }

    #[track_caller]
    pub fn until(&self, holds: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let text = self.text();
            if holds(&text) {
                return text;
            }
            assert!(began.elapsed() < TIMEOUT, "the screen never came right:\n{text}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits until all the parts are on the screen at once.
    #[track_caller]
    pub fn shows(&self, parts: &[&str]) -> String {
        self.until(|text| parts.iter().all(|part| text.contains(part)))
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// The emulator keeps its own size unless it is to grow, since what is on its way was drawn for the old one.
    pub fn resize(&self, rows: u16, columns: u16) {
        let mut emulator = self.emulator.lock().unwrap();
        let at_least = |old: NonZeroU16, new| NonZeroU16::new(new).map_or(old, |new| new.max(old));
        let (old_rows, old_columns) = emulator.screen().size();
        emulator.screen_mut().set_size(at_least(old_rows, rows), at_least(old_columns, columns));
        termios::tcsetwinsize(&self.master, size(rows, columns)).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once every thread of the command has stopped.
    pub fn suspend(&self) {
        self.signal(Signal::STOP);
        let is_stopped = |task: std::fs::DirEntry| {
            std::fs::read_to_string(task.path().join("status")).unwrap().contains("(stopped)")
        };
        eventually(|| std::fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten().all(is_stopped));
    }

    pub fn is_taken_over(&self) -> bool {
        let screen = self.screen();
        let modes = termios::tcgetattr(&self.slave).unwrap().local_modes;
        screen.alternate_screen() || screen.hide_cursor() || modes != self.first_modes
    }

    /// Waits for the command to end, and for the terminal to be as it was.
    pub fn end(&mut self) -> ExitStatus {
        eventually(|| self.child.try_wait().unwrap().is_some());
        // Everything that the command wrote reaches the emulator ahead of this.
        rustix::io::write(&self.slave, b"$ ").unwrap();
        self.shows(&[" $ \n"]);
        assert!(!self.is_taken_over());
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
