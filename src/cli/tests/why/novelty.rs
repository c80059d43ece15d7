//! With no flags, the launch that differs from those before it comes first.

use cudatrace_trace::event::*;

use crate::answer::Answer;
use crate::story::*;

/// A launch of a kernel whose name gives no types, as Triton's do not, for each stride.
fn strided(story: &mut Story, strides: &[i32]) {
    for stride in strides {
        story.launch(&shape("rows", &[8, 4]), Some(&[&X.to_le_bytes()[..], &stride.to_le_bytes()].concat()));
    }
}

/// The launches of `finished` are waited for. Three others come between those of `unfinished` and the fault.
fn after_strides(finished: &[i32], unfinished: &[i32]) -> Answer {
    let mut story = Story::new();
    strided(story.scale(X), finished);
    strided(story.wait(), unfinished);
    story.scale(X).scale(X).scale(X).fault().ask("why")
}

#[test]
fn a_scalar_that_had_never_changed_is_named_with_both_values() {
    let answer = after_strides(&[1024; 5], &[1024, 1 << 21, 1 << 21]);
    answer.says("argument 1 differs: it is 2,097,152 where the 6 earlier launches of this kernel had 1,024");
    assert_eq!(answer.launches()[0], 8);
    assert!(answer.text.lines().next().unwrap().contains("likeliest from launch #8 of rows"), "{}", answer.text);
}

#[test]
fn a_value_among_several_is_new_too_and_an_old_one_is_not() {
    let steps = [256, 512, 1024].repeat(3);
    assert_eq!(after_strides(&steps, &[256, 300]).says("had other values, from 256 to 1,024").launches()[0], 12);
    assert_eq!(after_strides(&steps, &[256, -4]).says("it is -4").launches()[0], 12);
    after_strides(&steps, &[256, 512]).lacks("differs").says("no launch stands out");
}

#[test]
fn a_counter_is_no_evidence_until_it_jumps() {
    let counted = Vec::from_iter(100..110);
    after_strides(&counted, &[110, 111]).lacks("differs");
    assert_eq!(after_strides(&counted, &[110, 1 << 30]).launches()[0], 13);
}

#[test]
fn a_float_is_no_evidence() {
    let bits = |rate: f32| rate.to_bits().cast_signed();
    after_strides(&[bits(0.1); 4], &[bits(0.05)]).lacks("differs");
}

#[test]
fn a_grid_a_null_pointer_and_less_shared_memory_are_news() {
    let usual = Shape { shared_bytes: 1024, ..shape(SCALE, &[8, 4]) };
    let cases = [
        (Shape { grid: [4096, 2, 1], ..usual.clone() }, X, "its grid's y differs: it is 2"),
        (Shape { shared_bytes: 0, ..usual.clone() }, X, "its shared memory differs: it is 0"),
        (usual.clone(), 0, "argument 0 is null, where the 2 earlier launches of this kernel had a pointer"),
    ];
    for (odd, pointer, words) in cases {
        let mut story = Story::new();
        for (shape, pointer) in [(&usual, X), (&usual, X), (&odd, pointer), (&usual, X)] {
            story.launch(shape, Some(&scale_args(pointer)));
        }
        story.fault().ask("why").suspects("device_fault", &[3, 4, 2, 1]).says(words);
    }
}

#[test]
fn a_word_of_a_struct_counts_once_it_has_held_still_and_padding_does_not() {
    let mut story = Story::new();
    for (stride, padding) in [(256, 7), (256, 913), (256, 44), (1 << 24, 5), (256, 1500)] {
        let fields = [&X.to_le_bytes()[..], &u32::to_le_bytes(stride), &u32::to_le_bytes(padding)].concat();
        story.launch(&shape("apply", &[16]), Some(&fields));
    }
    let answer = story.fault().ask("why --all");
    answer.suspects("device_fault", &[4, 5, 3, 2, 1]).lacks("byte 12");
    answer.says("the word at byte 8 of argument 0 differs: it is 16,777,216");
}

#[test]
fn a_new_kernel_is_news_only_in_a_job_that_is_under_way() {
    let ask = |finished| {
        let mut story = Story::new();
        story.until(finished).wait().launch(&shape("rare", &[]), Some(&[])).scale(X).fault().ask("why")
    };
    ask(60).suspects("device_fault", &[61, 62]).says("none of the 60 launches known to have finished");
    ask(0).suspects("device_fault", &[2, 1]);
}

#[test]
fn all_describes_every_candidate() {
    let mut story = Story::new();
    story.until(40).fault().ask("why").says("and 37 more, which --all lists").lacks("#1 scale");
    story.ask("why --all").says("#1 scale").lacks(" more");
}
