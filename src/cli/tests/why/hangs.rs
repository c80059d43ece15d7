//! Processes that were killed with work on the GPU.

use crate::story::*;

const UNFINISHED: &str = "unfinished";

#[test]
fn marks_name_the_oldest_unfinished_launch_and_its_age() {
    let mut story = Story::new();
    story.on(2).until(9).on(1).until(100).returning(None).wait();
    let answer = story.marks(&[(1, 37, 100), (2, 9, 9)]).ask("why");
    answer.is_sure_of(UNFINISHED, &[38]).says("ended inside cuStreamSynchronize");
    answer.says("5.00 s before the marks were read, with 62 launches behind it");
}

#[test]
fn each_stream_s_oldest_is_given_and_none_is_called_the_cause() {
    let mut story = Story::new();
    story.until(4).on(2).until(8).marks(&[(1, 1, 4), (2, 6, 8)]);
    let answer = story.ask("why");
    answer.suspects(UNFINISHED, &[2, 7]).exits(1);
    answer.says("oldest unfinished on stream 1").says("oldest unfinished on stream 2");
}

#[test]
fn without_marks_there_are_only_candidates() {
    let mut story = Story::new();
    story.until(2).wait().until(3).returning(None).wait();
    story.ask("why").suspects(UNFINISHED, &[3]).exits(1).says("--marks");
}

#[test]
fn a_graph_s_kernels_are_all_candidates() {
    let mut story = Story::new();
    story.replay(1, &[X, X]).replay(2, &[X, X]).marks(&[(1, 0, 6)]);
    story.ask("why").suspects(UNFINISHED, &[2, 3]);
}

#[test]
fn a_call_can_be_stuck_on_something_other_than_a_launch() {
    let mut story = Story::new();
    story.until(2).returning(None).wait().marks(&[(1, 2, 2)]);
    story.ask("why").suspects(UNFINISHED, &[]).exits(1).says("something else");
}

#[test]
fn leaving_with_work_queued_is_no_hang() {
    let mut story = Story::new();
    story.until(3).by(2).returning(None).wait().marks(&[(1, 1, 3)]).exit();
    story.ask("why").exits(0).finds_nothing().says("nothing waited for the last launches");
}

#[test]
fn a_killed_process_is_never_clean() {
    let doubt = "its last launches are not known to have finished";
    Story::new().until(3).ask("why").suspects("job_failed", &[]).exits(3).says("killed or crashed").says(doubt);
    Story::new().until(3).wait().ask("why").suspects("job_failed", &[]).exits(3).lacks(doubt);
    Story::new().until(3).marks(&[(1, 3, 3)]).ask("why").suspects("job_failed", &[]).exits(3).lacks(doubt);
}
