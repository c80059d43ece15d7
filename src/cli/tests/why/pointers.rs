//! `check`, and the pointers in `show`.

use std::sync::Arc;

use cudatrace_trace::event::*;
use cudatrace_trace::settings::ArgMode;

use crate::answer::command;
use crate::core_file::longs;
use crate::story::*;

const FREED: &str = "freed_pointer";
const UNKNOWN: &str = "unknown_pointer";

fn freed(memory: Memory) -> Story {
    let mut story = Story::new();
    story.alloc(Y, memory).scale(Y).free(Y);
    story
}

#[test]
fn launches_and_replays_given_freed_memory_are_one_certain_finding() {
    for memory in [Memory::Device, Memory::Pitched, Memory::Pool, Memory::Managed, Memory::Mapped] {
        let mut story = freed(memory);
        story.scale(Y + 512).scale(X).replay(1, &[X, Y]);
        let answer = story.ask("check");
        answer.is_sure_of(FREED, &[2, 6]).says("512 bytes into a 4 MiB").says("freed after launch #1");
        assert_eq!(answer.findings().len(), 1);
    }
}

#[test]
fn sound_pointers_are_no_finding() {
    let mut story = freed(Memory::Device);
    story.scale(0).scale(X + 4 * MIB - 1).scale(X + 4 * MIB);
    story.alloc(Y, Memory::Device).scale(Y).returning(1).free(Y).scale(Y);
    story.returning(None).free(Y).scale(Y);
    story.ask("check").exits(0).finds_nothing().says("no bad pointer in 7 launches");
    freed(Memory::Graph).scale(Y).ask("check").exits(0).finds_nothing();
}

#[test]
fn what_never_ran_is_no_finding() {
    let mut story = freed(Memory::Device);
    story.returning(1).scale(Y).captured = true;
    story.scale(Y).ask("check").exits(0).finds_nothing();
}

#[test]
fn only_the_part_that_was_given_out_again_is_live() {
    let mut story = freed(Memory::Device);
    story.alloc(Y + 2 * MIB, Memory::Device).scale(Y + 3 * MIB).scale(Y + MIB);
    story.ask("check").is_sure_of(FREED, &[3]);
}

#[test]
fn one_unmap_can_end_several_maps() {
    let mut story = Story::new();
    for at in 0..3 {
        story.alloc(Y + at * 4 * MIB, Memory::Mapped);
    }
    let unmap = Free { address: Y, bytes: Some(8 * MIB), stream: None, tensor: false };
    story.call("cuMemUnmap", Body::Free(unmap)).scale(Y + 9 * MIB).scale(Y + 5 * MIB);
    story.ask("check").is_sure_of(FREED, &[2]);
}

#[test]
fn a_free_that_raced_with_an_allocation_is_the_last_owner_s() {
    let mut story = Story::new();
    story.alloc(Y, Memory::Device).by(2).host_ns = 1500;
    story.alloc(Y, Memory::Device).by(1).free(Y).by(2).scale(Y);
    story.ask("check").exits(0).finds_nothing();
}

#[test]
fn an_end_pointer_can_look_like_the_start_of_freed_memory() {
    let mut story = Story::new();
    story.alloc(X + 4 * MIB, Memory::Device).free(X + 4 * MIB).scale(X + 4 * MIB);
    story.ask("check --all").suspects(FREED, &[1]).exits(0).says("marks the end");
}

#[test]
fn a_stream_ordered_free_binds_other_streams_only_once_it_has_run() {
    let pooled = || {
        let mut story = Story::new();
        story.alloc(Y, Memory::Pool).free_async(Y);
        story
    };
    pooled().scale(Y).ask("check").is_sure_of(FREED, &[1]);
    pooled().on(2).scale(Y).ask("check").suspects(FREED, &[1]).exits(0);
    pooled().wait().on(2).scale(Y).ask("check").is_sure_of(FREED, &[1]);
    let mut story = pooled();
    story.wait_for("cuEventSynchronize", Some(1), 1).on(2).scale(Y);
    story.ask("check").suspects(FREED, &[1]);
}

#[test]
fn whatever_proves_a_launch_finished_proves_an_earlier_free_too() {
    let freed_then_launched = || {
        let mut story = Story::new();
        story.alloc(Y, Memory::Pool).free_async(Y).scale(X);
        story
    };
    let copy =
        Transfer { direction: Direction::DeviceToHost, bytes: 4, stream: 1, blocking: true, ..Transfer::default() };
    freed_then_launched().call("cuMemcpy", Body::Copy(copy)).on(2).scale(Y).ask("check").is_sure_of(FREED, &[2]);
    let mut story = freed_then_launched();
    story.wait_for("cuEventSynchronize", Some(1), 2).on(2).scale(Y).ask("check").is_sure_of(FREED, &[2]);

    // Marks are read at the end, and do not say that the free had run by the time of the launch.
    let mut story = freed_then_launched();
    story.on(2).scale(Y).marks(&[(1, 1, 1)]).ask("check").suspects(FREED, &[2]).exits(0);
}

#[test]
fn unpinned_memory_may_still_be_usable() {
    freed(Memory::Pinned).scale(Y).ask("check").suspects(FREED, &[2]).exits(0);
    let device = Device { pageable_access: Some(false), ..Device::default() };
    let mut story = freed(Memory::Pinned);
    story.declare(Body::Device(device)).scale(Y).ask("check").is_sure_of(FREED, &[2]);
}

#[test]
fn unregistered_memory_is_still_the_host_s() {
    let device = Device { pageable_access: Some(false), ..Device::default() };
    let free = Free { address: Y, ..Free::default() };
    let mut story = Story::new();
    story.declare(Body::Device(device)).alloc(Y, Memory::Pinned).call("cuMemHostUnregister", Body::Free(free));
    story.scale(Y).ask("check").suspects(FREED, &[1]).exits(0);
}

#[test]
fn an_unknown_address_is_a_guess() {
    Story::new().scale(WILD).scale(8).ask("check").suspects(UNKNOWN, &[1, 2]).exits(0);
}

#[test]
fn untyped_words_and_struct_fields_are_guesses() {
    let (untyped, view) = (shape("triton_", &[8]), shape("_Z4fill4View", &[24]));
    let mut story = freed(Memory::Device);
    story.launch(&untyped, Some(&longs(&[Y]))).launch(&view, Some(&longs(&[1, Y + 8, Y])));
    story.launch(&untyped, Some(&longs(&[WILD])));
    // Counts, doubles, a size that is typed as one, and a stale stack address in padding.
    for word in [1 << 20, 1 << 33, 1.5f64.to_bits()] {
        story.launch(&untyped, Some(&longs(&[word])));
    }
    story.launch(&shape("_Z4sizem", &[8]), Some(&longs(&[Y])));
    story.launch(&view, Some(&longs(&[0x7ffc_0000_0000, X, 0])));
    let answer = story.ask("check --all");
    answer.exits(0).says("at byte 8 of argument 0, if it is a pointer");
    let found = answer.findings().iter();
    let found: Vec<_> = found.map(|it| format!("{} {} {}", it["kind"], it["certain"], it["launches"])).collect();
    let expected = [r#""freed_pointer" false [2]"#, r#""freed_pointer" false [3]"#, r#""unknown_pointer" false [4]"#];
    assert_eq!(found, expected);
}

#[test]
fn a_lossy_trace_may_have_lost_the_allocation() {
    let mut story = freed(Memory::Device);
    story.lose(LossKind::Unrecorded, 1).scale(Y).ask("check").suspects(FREED, &[2]).exits(3);
    let mut story = freed(Memory::Device);
    story.lose(LossKind::Evicted, 0).scale(Y).ask("check").is_sure_of(FREED, &[2]);
}

#[test]
fn with_no_values_or_no_allocations_it_cannot_tell() {
    let mut story = Story::of(|process, _| process.modes.args = ArgMode::Sizes);
    story.launch(&shape(SCALE, &[8, 4]), None).ask("check").exits(3).says("--args sizes");
    let mut story = Story::bare(Arc::new(tempfile::tempdir().unwrap()), |_, _| {});
    story.scale(X).ask("check").exits(3).finds_nothing().says("no allocation");
}

#[test]
fn narrowing_keeps_the_allocations_that_it_leaves_out() {
    let mut story = freed(Memory::Device);
    story.scale(Y).now_ns = 2_000_000_000;
    story.scale(Y + 4).ask("check --since 1s").is_sure_of(FREED, &[3]);
    let shown = command("show --since 1s", story.close()).stdout;
    assert!(shown.contains("=0x7f3c6e000004 [freed alloc 2+4], "), "{shown}");
}

#[test]
fn show_gives_allocation_and_offset() {
    let global =
        Alloc { address: Y, bytes: 64, memory: Memory::Global, name: Some("table\x1b".into()), ..Alloc::default() };
    let mut story = Story::new();
    story.call("cuModuleGetGlobal", Body::Alloc(global));
    story.scale(X + 512).scale(Y + 4).scale(WILD).scale(0);
    story.launch(&shape("_Z4fill4View", &[24]), Some(&longs(&[7, X, X + 8])));
    let shown = command("show --all", story.close()).stdout;
    for part in [
        "4 MiB at 0x7f3c5e000000 [alloc 1]\n",
        "(float*:8=0x7f3c5e000200 [alloc 1+512], int:4=1048576)",
        "=0x7f3c6e000004 [table\\u{1b}+4], ",
        "=0x7bad00000200 [unknown], ",
        "=0x0, ",
        "{…} [at 8: alloc 1+0?; at 16: alloc 1+8?])",
    ] {
        assert!(shown.contains(part), "no {part:?} in:\n{shown}");
    }
}

#[test]
fn show_gives_the_call_site_and_under_id_the_stack() {
    let frame = |file: &str, line| PythonFrame { file: file.into(), line, function: "f\n".into(), class: None };
    let mut story = Story::new();
    story.stack = Some(Arc::new(Stack {
        id: 1,
        python: vec![frame("/srv/model.py", 88), frame("/srv/train.py", 7)],
        ..Stack::default()
    }));
    story.scale(X).replay(1, &[X, X]);
    let shown = command("show", story.close()).stdout;
    assert_eq!(shown.matches("\n    from model.py:88 in f\\n\n").count(), 2, "{shown}");
    let shown = command("show --id 1", story.close()).stdout;
    assert!(shown.ends_with("model.py:88 in f\\n\n    from /srv/train.py:7 in f\\n\n"), "{shown}");
}
