use cudatrace_image::{Error, Index};

use crate::synth::ptx;
use crate::{device, find, layout};

#[test]
fn parameter_forms() {
    let text = ptx(
        "sm_90a, debug",
        ".visible .entry k( .param .u8 a, // .param .u64 no,
            .param .u64 .ptr .global .align 256 b, /* ) */ .param.f32 c,
            .param .align 16 .b8 d[0x14], .param .u16 e[2][3], .param .u64 .ptr.align 1 f
         ) .maxntid 32, 2, 2 .pragma \"nounroll\"; .minnctapersm 1 { ret; }",
    );
    let info = find(&text, "k").unwrap();
    let expected = [(0, 1), (8, 8), (16, 4), (32, 20), (52, 12), (64, 8)];
    assert_eq!(layout(&info), expected);
    assert_eq!(info.arch.to_string(), "compute_90a");
    assert_eq!(info.max_threads, Some(128));
    assert_eq!((info.registers, info.code_hash), (None, None));
}

#[test]
fn only_definitions_are_kernels() {
    let text = ptx(
        "sm_75",
        ".file 1 \"a .entry quoted() {}\"\r
         // .entry commented() {}
         /* .entry
            blocked() {} */
         .extern .entry declared(.param .u32 a);
         .func helper() { ret; }
         .entry empty() { ret; }
         .entry bare { ret; }",
    );
    for symbol in ["quoted", "commented", "blocked", "declared", "helper"] {
        assert_eq!(find(&text, symbol), Err(Error::NoSuchKernel), "{symbol}");
    }
    for symbol in ["empty", "bare"] {
        assert_eq!(layout(&find(&text, symbol).unwrap()), []);
    }
}

#[test]
fn large_alignments_follow_the_device() {
    let body = ".entry k(.param .u8 a, .param .align 64 .b8 b[64]) { ret; }";
    let (text, mut index) = (ptx("sm_75", body), Index::default());
    for (number, offset) in [(80, 32), (90, 48), (100, 64)] {
        let info = index.find(&[&text], "k", device(number)).unwrap();
        assert_eq!(layout(&info)[1], (offset, 64));
    }
}

#[test]
fn a_bad_list_costs_only_its_kernel() {
    let text = ptx(
        "sm_75",
        ".entry odd(.param .texref t) { ret; }
         .entry huge(.param .b64 a[4294967295][4294967295]) { ret; }
         .entry sound(.param .u32 a) { ret; }",
    );
    assert!(find(&text, "odd").unwrap().params.is_err());
    assert_eq!(find(&text, "huge").unwrap().params, Err(Error::ParamsTooLarge));
    assert_eq!(layout(&find(&text, "sound").unwrap()), [(0, 4)]);
}

#[test]
fn a_cut_text_gives_up_what_it_has() {
    for end in [".entry cut(.param .u32 a, .par", ".entry other() { { ret; }"] {
        let text = ptx("sm_75", &format!(".entry whole() {{ ret; }} {end}"));
        assert!(find(&text, "whole").is_ok());
        assert_eq!(find(&text, "cut"), Err(Error::Truncated("PTX")));
    }
}

#[test]
fn countless_kernels_are_refused() {
    let text = ptx("sm_75", &".entry a{}".repeat(600_000));
    assert_eq!(find(&text, "b"), Err(Error::TooManyKernels));
}

#[test]
fn a_call_into_another_file_leaves_it_unknown_whether_a_kernel_can_assert() {
    let text = ptx(
        "sm_75",
        ".extern .func elsewhere();
         .extern .func (.param .b32 result) vprintf();
         .entry calls_out() { call.uni elsewhere, (); }
         .entry prints() { call.uni (result), vprintf, (); }",
    );
    assert_eq!(find(&text, "calls_out").unwrap().can_assert, None);
    assert_eq!(find(&text, "prints").unwrap().can_assert, Some(false));
}
