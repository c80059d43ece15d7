//! Keys, sizes and signals.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use super::frames::recording;
use super::job::{Job, obedient};
use super::terminal::Terminal;
use crate::support::{cudatrace_without_shim, succeed};

fn watch_resnet(rows: u16, columns: u16, flags: &[&str]) -> Terminal {
    Terminal::start(cudatrace_without_shim().arg("top").arg(recording("resnet-ops")).args(flags), rows, columns)
}

#[test]
fn every_way_out_restores_the_terminal() {
    let ways = [("q", None), ("\x03", None), ("", Some(Signal::TERM)), ("", Some(Signal::INT))];
    for (keys, signal) in ways {
        let mut top = watch_resnet(24, 80, &[]);
        top.shows(&["q quit"]);
        assert!(top.is_taken_over());
        top.press(keys);
        signal.into_iter().for_each(|signal| top.signal(signal));
        let status = top.end();
        assert_eq!((status.signal(), status.success()), (signal.map(Signal::as_raw), signal.is_none()));
    }
}

#[test]
fn once_prints_a_frame_on_a_terminal_too() {
    let mut top = watch_resnet(40, 80, &["--once"]);
    assert!(top.end().success());
    top.shows(&["kernels by GPU time"]);
}

#[test]
fn a_key_and_a_flag_switch_between_kernels_and_operators() {
    let top = watch_resnet(24, 80, &["--by", "op"]);
    top.shows(&["operators by GPU time", "aten::cudnn_convolution", "o kernels"]);
    top.press("o");
    top.until(|text| text.contains("kernels by GPU time") && !text.contains("aten::"));
}

#[test]
fn it_fills_a_window_of_any_size() {
    let mut top = watch_resnet(24, 80, &[]);
    let ends_at = |text: &str, last: usize| text.lines().nth(last).is_some_and(|line| line.contains("q quit"));
    top.until(|text| ends_at(text, 23) && !text.contains("peak") && text.contains("launches/s"));
    for (rows, columns, all) in
        [(1, 1, "t"), (1, 11, "the command"), (2, 6, "the q quit"), (0, 0, ""), (3, 3, "the com q q")]
    {
        top.resize(rows, columns);
        top.until(|text| Vec::from_iter(text.split_whitespace()).join(" ") == all);
    }
    top.resize(50, 140);
    top.until(|text| ends_at(text, 49) && text.contains("peak") && text.lines().nth(48).unwrap().contains('%'));
    top.press("q");
    assert!(top.end().success());
}

#[test]
fn of_1024_ranks_those_in_trouble_come_first_and_the_rest_scroll() {
    let job = Job::new();
    let script = r#"for rank in $(seq 0 1023); do
        case $rank in 900) orders='large 0' ;; *) orders='launch 2' ;; esac
        [ $rank = 5 ] || echo $orders | RANK=$rank "$0" >/dev/null
    done"#;
    succeed(job.preloaded("sh").args(["-c", script]).arg(obedient()).env("WORLD_SIZE", "1024"));
    let mut last = job.rank(5, &[]);
    last.obey(&["steps 0"]);
    let top = Terminal::start(&job.top(&[]), 24, 100);
    let order = format!("\n 5 {} running", last.pid);
    top.shows(&[
        "rank 900: cudaErrorInvalidValue",
        "last call \n 900 ",
        &order,
        "processes 1 to ",
        " of 1,024",
        " light",
    ]);
    top.press("\x1b[F");
    top.shows(&["to 1,024 of 1,024", "\n 1023 ", "rank 900: "]);
    top.press("\x1b[A");
    top.shows(&["to 1,023 of 1,024"]);
    top.press("\x1b[H\x1b[6~");
    top.shows(&["processes 11 to "]);
    assert_eq!(job.json(&[])["processes"].as_array().unwrap().len(), 1024);
}
