//! What a dump said, held against the launches.

use cudatrace_trace::event::*;

use crate::story::*;

const FAULT: &str = "device_fault";

#[test]
fn launches_that_are_alike_need_both_the_dump_and_the_marks() {
    let replays = || {
        let mut story = Story::new();
        story.replay(1, &[X, X + 8]).replay(2, &[X, X + 8]).fault().dump(X + 8, Blame::Warp);
        story
    };
    replays().ask("why").suspects(FAULT, &[6, 3]).says("all are node 2 of graph 1").says("--marks");
    replays().marks(&[(1, 3, 6)]).ask("why").is_sure_of(FAULT, &[6]);
}

#[test]
fn a_dump_outweighs_a_suspicious_argument() {
    let mut story = Story::new();
    story.scale(WILD).scale(X + 8).scale(X).fault().dump(X + 8, Blame::Warp);
    story.ask("why").is_sure_of(FAULT, &[2]);
}

#[test]
fn a_dump_that_does_not_blame_a_grid_makes_nothing_certain() {
    for blame in [Blame::Code, Blame::Running] {
        let mut story = Story::new();
        story.scale(X + 8).on(2).scale(X).fault().dump(X + 8, blame);
        let answer = story.ask("why");
        assert_eq!(answer.findings()[0]["certain"], false);
        assert_eq!(answer.launches().len(), 2);
    }
}

#[test]
fn waits_and_marks_prove_nothing_once_the_driver_has_swallowed_a_fault() {
    let swallowed = |blame| {
        let mut story = Story::new();
        story.scale(X + 8).wait().now_ns = 1_500_000_000;
        story.scale(X + 8).scale(X).dump(X + 8, blame).wait().now_ns = 2_000_000_000;
        story.scale(X + 8).marks(&[(1, 3, 4)]).exit().ask("why")
    };
    swallowed(Blame::Warp).is_sure_of(FAULT, &[2]).says("do not trust");
    swallowed(Blame::Code).suspects(FAULT, &[3, 2]).exits(1).says("no call");
}

#[test]
fn a_dump_that_fits_no_launch_makes_nothing_certain() {
    let mut story = Story::new();
    story.scale(X).fault().dump(WILD, Blame::Warp);
    story.ask("why").suspects(FAULT, &[1]).says("with other arguments");
}

#[test]
fn a_dump_is_not_enough_where_a_twin_may_be_lost() {
    let mut story = Story::new();
    story.scale(X).scale(WILD).lose(LossKind::Unrecorded, 5).fault().dump(WILD, Blame::Warp);
    story.ask("why").suspects(FAULT, &[2]);
}

#[test]
fn a_dump_speaks_for_a_process_that_died_before_it_saw_the_error() {
    let mut story = Story::new();
    story.scale(WILD).scale(X).returning(None).wait().dump(WILD, Blame::Warp);
    story.ask("why").is_sure_of(FAULT, &[1]).says("no call");
}

#[test]
fn waits_and_marks_hold_where_the_driver_aborted_the_process() {
    let mut story = Story::new();
    story.until(2).wait().until(9).returning(None).wait().aborts = true;
    let answer = story.dump(X, Blame::Warp).marks(&[(1, 4, 9)]).ask("why");
    answer.is_sure_of(FAULT, &[5]).says("aborted the process in cuStreamSynchronize").says("4 launches earlier");
}
