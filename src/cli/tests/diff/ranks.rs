//! `diff --ranks`.

use cudatrace_trace::event::{Body, LossKind, Note, Wait};
use serde_json::{Value, json};

use crate::synthetic::*;
use crate::{Answer, diff};

const STEP: &str = "embed attend attend mlp norm backward update all_reduce";

fn job(ranks: u32, rank: impl Fn(u32) -> Traced) -> Answer {
    let processes: Vec<Traced> = (0..ranks).map(|number| rank(number).rank(number)).collect();
    diff(&[recording(&processes).path()], &["--ranks"])
}

fn training(count: usize) -> Vec<Op> {
    steps(&ops(STEP), count)
}

fn blocked(process: Traced) -> Traced {
    process.note(call("cuStreamSynchronize", Body::Sync(Wait::default()), 9, None))
}

impl Answer {
    #[track_caller]
    pub fn groups(self, expected: Value) -> Self {
        let groups = self.json["groups"].as_array().unwrap().iter();
        assert_eq!(Value::from_iter(groups.map(|group| group["ranks"].clone())), expected, "{}", self.text);
        self
    }
}

#[test]
fn arguments_and_the_order_of_threads_do_not_part_ranks() {
    let answer = job(4, |rank| {
        let loader = each(&ops("decode decode"), |_, op| (op.tid, op.stream) = (5, 2));
        let mut all = each(&training(5), |_, op| op.value = rank as i32);
        all.splice(rank as usize..rank as usize, loader);
        process(&all).note(Note::bare(Body::End))
    });
    answer.exits(0).groups(json!([[0, 1, 2, 3]])).says("exited");
}

#[test]
fn each_way_of_leaving_is_named_with_its_launch() {
    let answer = job(7, |rank| match rank {
        0 => process(&[training(3), ops("embed save")].concat()),
        2 => process(&training(5)[..37]),
        5 => process(&[training(5), ops("evaluate")].concat()),
        _ => blocked(process(&training(5))),
    });
    let answer = answer.exits(1).groups(json!([[1, 3, 4, 6], [5], [2], [0]]));
    let answer = answer.changes(&["continues evaluate 1", "stops backward 1", "differs save 1"]);
    let answer = answer.says("ranks 0,2,5 left ranks 1,3-4,6").says("blocked in cuStreamSynchronize");
    let answer = answer.says("differs at launch #26").says("stops after launch #37").says("continues at launch #41");
    assert_eq!(answer.json["groups"][0]["last_launches"][2]["id"], 40);
}

#[test]
fn a_skipped_collective_is_named_though_it_has_a_stream_of_its_own() {
    let collective = Op { stream: 2, ..op("all_reduce") };
    let agreed = steps(&[op("forward"), collective.clone()], 3);
    let skips = |others: &[Op], stray: &str| {
        let end = |rank| {
            if rank == 1 { ops(stray) } else { others.to_vec() }
        };
        job(3, |rank| process(&[agreed.clone(), end(rank)].concat())).exits(1).says("rank 0:   #7 all_reduce")
    };
    skips(std::slice::from_ref(&collective), "update").says("differs at launch #7").says("here:     #7 update");
    skips(&[collective, op("update")], "update forward").says("without a launch that rank 0 made");
}

#[test]
fn dimensions_count_unless_every_rank_has_its_own() {
    let odd_grid = |rank| process(&each(&training(5), |at, op| op.grid += u32::from(rank == 2 && at == 15)));
    job(4, odd_grid).exits(1).groups(json!([[0, 1, 3], [2]])).says("#16 all_reduce<<<9, 32>>>");
    let ragged = |rank: u32| process(&each(&training(if rank == 2 { 4 } else { 5 }), |_, op| op.grid += rank));
    job(4, ragged).groups(json!([[0, 1, 3], [2]])).says("only the kernels are compared");
}

#[test]
fn a_rank_that_is_not_waiting_with_the_others_stands_out() {
    let answer = job(3, |rank| if rank == 1 { process(&training(2)) } else { blocked(process(&training(2))) });
    answer.exits(1).says("ranks 0,2 blocked in cuStreamSynchronize").says("rank 1 in no CUDA call");
    let stuck = each(&training(1), |at, op| op.status = (at != 7).then_some(0));
    job(2, |_| process(&stuck)).says("blocked in cuLaunchKernel");
}

#[test]
fn keep_may_cut_each_rank_at_another_point() {
    let kept = |rank: u32| 300 + 37 * rank as usize;
    job(5, |rank| process(&training(200)).keep(kept(rank))).exits(3).groups(json!([[0, 1, 2, 3, 4]]));
    let answer = job(6, |rank| {
        let launches = match rank {
            1 => training(198),
            4 => each(&training(200), |at, op| op.grid += u32::from(at == 1500)),
            5 => training(70),
            _ => training(200),
        };
        process(&launches).keep(kept(rank))
    });
    let answer = answer.exits(1).groups(json!([[0, 2, 3], [4], [1], [5]]));
    answer.says("differs at launch #1501").says("stops after launch #1584").says("stops after launch #560");
}

#[test]
fn start_up_work_that_keep_dropped_only_shifts_the_ids() {
    let answer = job(4, |rank| {
        let start_up = steps(&ops("init"), [3, 0, 1, 21][rank as usize]);
        let end = ops(if rank == 2 { "embed save" } else { "embed attend attend" });
        process(&[start_up, training(200), end].concat()).keep(300 + 11 * rank as usize)
    });
    answer.exits(1).groups(json!([[0, 1, 3], [2]])).says("differs at launch #1603").changes(&["differs save 1"]);
}

#[test]
fn missing_ranks_and_launches_are_inconclusive() {
    let rank = |rank| process(&training(2)).rank(rank);
    let holed = process(&training(1)).rank(1).note(loss(LossKind::Unrecorded, 8));
    let jobs = [
        (vec![rank(0), rank(3)], "no recording of ranks 1-2"),
        (vec![rank(0)], "only one rank"),
        (vec![process(&training(2)), process(&training(2))], "no process has a rank"),
        (vec![process(&[]).rank(0), process(&[]).rank(1)], "no rank has a launch"),
        (vec![rank(0), holed], "lost launches"),
    ];
    for (processes, reason) in jobs {
        diff(&[recording(&processes).path()], &["--ranks"]).exits(3).says(reason);
    }
    diff(&[recording(&[rank(0), rank(1), rank(3)]).path()], &["--ranks", "--rank=0,3"]).exits(0);
}

#[test]
fn many_ranks_fit_a_screen() {
    let answer = job(256, |rank| process(&training(if rank == 200 { 2 } else { 3 })));
    let answer = answer.says("rank 200 left ranks 0-199,201-255");
    assert!(answer.text.lines().count() <= 24, "{}", answer.text);
}

#[test]
fn of_two_ranks_the_one_that_broke_the_pattern_strayed() {
    for stray in [0, 1] {
        let end = |rank| ops(if rank == stray { "embed spin attend attend" } else { "embed attend attend" });
        let answer = job(2, |rank| process(&[training(3), end(rank)].concat())).exits(1);
        let answer = answer.opens(&format!("rank {stray} left rank {} at launch #26", 1 - stray));
        assert_eq!(answer.groups(json!([[1 - stray], [stray]])).json["reference_by"], "precedent");
    }
}

#[test]
fn with_no_majority_and_no_pattern_no_side_is_taken() {
    let ends =
        |ends: &[&str]| job(ends.len() as u32, |rank| process(&[training(3), ops(ends[rank as usize])].concat()));
    for (answer, words) in [
        (ends(&["save", "evaluate"]), "rank 0 and rank 1 part at launch #25; nothing shows which strayed"),
        (ends(&["", "embed"]), "rank 1 made launches that rank 0 did not"),
        (ends(&["save", "evaluate", "embed"]), "3 ranks launched in 3 different ways, with no majority"),
    ] {
        let answer = answer.exits(1).opens(words);
        assert!(!answer.text.contains(" left ") && answer.json["reference_by"].is_null(), "{}", answer.text);
    }
    assert_eq!(ends(&["save", "embed", "save"]).opens("rank 1 left ranks 0,2").json["reference_by"], "majority");
}

#[test]
fn agreement_says_what_it_does_not_cover() {
    let exited = |_| process(&training(2)).note(Note::bare(Body::End));
    job(2, exited).exits(0).opens("the same kernels and dimensions in the same order; arguments were not compared");
    job(2, |_| blocked(process(&training(2)))).exits(0).opens("all were last seen blocked in a CUDA call");
    job(2, |_| process(&training(2))).exits(0).opens("not all were seen to exit");
}

#[test]
fn a_rank_that_a_restart_lacks_is_not_filled_in_from_before_it() {
    let worker = |rank: u32, restarts, steps| {
        let mut worker = process(&training(steps)).rank(rank);
        worker.process.run = Some(if restarts { "job-restart1" } else { "job" }.to_owned());
        worker.process.world_size = Some(3);
        worker
    };
    // They start in this order, and the second node's count stays at 0.
    let first = [worker(2, false, 5), worker(0, false, 5), worker(1, false, 5)];
    let job = recording(&[&first[..], &[worker(1, false, 2), worker(0, true, 2)]].concat());
    diff(&[job.path()], &["--ranks"]).exits(3).opens("no recording of rank 2").groups(json!([[0, 1]]));
}
