//! The dump reader, on dumps that the test makes.

use std::io::Cursor;

use cudatrace_analysis::dump::{Error, read};
use cudatrace_trace::event::{Blame, Fault};

use crate::core_file::{Core, FAULT_PC, Held, WRITTEN_S};
use crate::story::{SCALE, WILD};

fn fault_of(core: &Core) -> Fault {
    read(Cursor::new(core.bytes())).unwrap()
}

fn in_scale() -> Fault {
    Fault {
        exception: Some("illegal address".into()),
        symbol: Some(SCALE.into()),
        grid_id: Some(38),
        grid: Some([4096, 1, 1]),
        block: Some([256, 1, 1]),
        params: Some("00020000ad7b000000001000".into()),
        block_index: Some([3, 0, 0]),
        thread_index: Some([7, 0, 0]),
        address: Some(FAULT_PC),
        file: Some("/src/scale.cu".into()),
        line: Some(15),
        blame: Blame::Warp,

        unix_s: Some(WRITTEN_S),
        aborts: true,
    }
}

#[test]
fn a_thread_s_exception_leads_to_its_grid_arguments_and_line() {
    for growth in [0, 24] {
        assert_eq!(fault_of(&Core { growth, ..Core::of(WILD) }), in_scale());
    }
}

#[test]
fn less_is_said_when_the_thread_or_its_warp_has_gone() {
    let by_warp = Fault { thread_index: None, ..in_scale() };
    assert_eq!(fault_of(&Core { held: Held::Warp, ..Core::of(WILD) }), by_warp);
    let by_code = Fault { block_index: None, blame: Blame::Code, ..by_warp };
    assert_eq!(fault_of(&Core { held: Held::Multiprocessor, ..Core::of(WILD) }), by_code);
}

#[test]
fn an_exception_of_the_whole_device_blames_no_warp() {
    assert_eq!(fault_of(&Core { exception: 10, ..Core::of(WILD) }).blame, Blame::Running);
}

#[test]
fn other_files_are_refused_with_the_cause() {
    let cause = |bytes: &[u8]| read(Cursor::new(bytes)).unwrap_err();
    assert_eq!(cause(b""), Error::NotADump);
    assert_eq!(cause(&std::fs::read("/bin/sh").unwrap()), Error::NotADump);
    assert_eq!(cause(&Core { held: Held::Nowhere, ..Core::of(WILD) }.bytes()), Error::NoException);
    let whole = Core::of(WILD).bytes();
    for len in 64..whole.len() {
        assert_eq!(cause(&whole[..len]), Error::Damaged, "cut at {len}");
    }
}

#[test]
fn no_damaged_byte_makes_it_panic() {
    let (mut refused, mut whole) = (0, Core::of(WILD).bytes());
    for at in 0..whole.len() {
        let own = whole[at];
        for byte in [0, 1, 0x7f, 0xff] {
            whole[at] = byte;
            refused += usize::from(read(Cursor::new(&whole)).is_err());
        }
        whole[at] = own;
    }
    assert!(refused > 0);
}
