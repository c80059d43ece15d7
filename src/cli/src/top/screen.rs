//! The terminal: draws frames, reads keys, and leaves it as it was.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{Context, bail};
use cudatrace_analysis::fmt::percent;
use cudatrace_analysis::top::{By, Frame, Tone, View, lay_out};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::is_raw_mode_enabled;
use ratatui::style::Style;
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::reader::{Reader, Update};

/// The longest that a frame or a signal waits to be noticed.
const TICK: Duration = Duration::from_millis(50);
const PAGE: usize = 10;

struct Screen {
    view: View,
    frame: Option<Box<Frame>>,
    /// How much of a late frame has been read.
    reading: Option<f64>,
}

/// Runs until the user quits, and returns the last frame. A signal ends the process, once the terminal is restored.
pub fn show(reader: Reader, by: By) -> anyhow::Result<Option<Box<Frame>>> {
    // SIGHUP keeps its default, since there is then no terminal to restore.
    let signal = Arc::new(AtomicUsize::new(0));
    for number in [SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
    }
    // This also restores the terminal ahead of a panic's message, on any thread.
    let mut terminal = ratatui::try_init().context("cannot take over the terminal; --once prints one frame")?;
    let view = View { by, width: None, height: None, skipped: 0 };
    let mut screen = Screen { view, frame: None, reading: Some(0.0) };
    let outcome = screen.run(&mut terminal, &reader.start(), &signal);
    drop(terminal);
    // Restoring it again after a panic would put the cursor back over the message.
    if is_raw_mode_enabled()? {
        ratatui::try_restore()?;
    }
    if let number @ 1.. = signal.load(Ordering::Relaxed) {
        signal_hook::low_level::emulate_default_handler(number as i32)?;
    }
    outcome.map(|()| screen.frame)
}

impl Screen {
    fn run(
        &mut self,
        terminal: &mut DefaultTerminal,
        updates: &Receiver<Update>,
        signal: &AtomicUsize,
    ) -> anyhow::Result<()> {
        let mut has_changed = true;
        while signal.load(Ordering::Relaxed) == 0 {
            if has_changed {
                terminal.draw(|canvas| self.draw(canvas))?;
            }
            // Any other event is a new size, which drawing takes up.
            has_changed = event::poll(TICK)?;
            if has_changed && let Event::Key(key) = event::read()? {
                let is_control = key.modifiers == KeyModifiers::CONTROL;
                match key.code {
                    KeyCode::Char('q' | 'Q') => break,
                    KeyCode::Char('c') if is_control => break,
                    KeyCode::Char('l') if is_control => terminal.resize(terminal.size()?.into())?,
                    _ => self.press(key),
                }
            }
            match updates.try_recv() {
                Ok(Update::Reading(done)) => self.reading = Some(done),
                Ok(Update::Frame(frame)) => (self.frame, self.reading) = (Some(frame), None),
                Err(TryRecvError::Empty) => continue,
                Err(TryRecvError::Disconnected) => bail!("reading the trace failed"),
            }
            has_changed = true;
        }
        Ok(())
    }

    fn press(&mut self, key: KeyEvent) {
        let View { by, skipped, .. } = &mut self.view;
        match key.code {
            KeyCode::Char('o' | 'O') => *by = if *by == By::Kernel { By::Operator } else { By::Kernel },
            KeyCode::Up => *skipped = skipped.saturating_sub(1),
            KeyCode::Down => *skipped = skipped.saturating_add(1),
            KeyCode::PageUp => *skipped = skipped.saturating_sub(PAGE),
            KeyCode::PageDown => *skipped = skipped.saturating_add(PAGE),
            KeyCode::Home => *skipped = 0,
            KeyCode::End => *skipped = usize::MAX,
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut ratatui::Frame<'_>) {
        let area = canvas.area();
        // The last line is for the keys, unless it is the only one.
        let height = usize::from(if area.height > 1 { area.height - 1 } else { area.height });
        (self.view.width, self.view.height) = (Some(area.width.into()), Some(height));
        let lines = self.frame.as_ref().map(|frame| lay_out(frame, &mut self.view)).unwrap_or_default();
        let mut rows = area.rows();
        for (line, row) in lines.iter().take(height).zip(&mut rows) {
            canvas.render_widget(ratatui::text::Line::styled(&line.text, style(line.tone)), row);
        }
        let other = if self.view.by == By::Kernel { "operators" } else { "kernels" };
        let footer = match self.reading {
            Some(done) => format!("reading the recording: {}   q quit", percent(done)),
            None => format!("q quit   o {other}   ↑↓ scroll"),
        };
        if let Some(row) = rows.next_back() {
            canvas.render_widget(ratatui::text::Line::styled(footer, Style::new().dim()), row);
        }
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Heading => Style::new().reversed(),
        Tone::Note => Style::new().yellow(),
        Tone::Trouble => Style::new().red().bold(),
    }
}
