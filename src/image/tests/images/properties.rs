//! Seeded, so that a failure repeats. `src/image/fuzz` searches further.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::synth::*;
use crate::{exercise, find, layout};

const BODY: &str = ".extern .func cudaGraphLaunch(.param .b64 g); .func f() { call cudaGraphLaunch; }
    .entry k(.param .u64 .ptr .align 4 a, .param .align 8 .b8 b[24]) .maxntid 8, 2 { call f; }";

const SYMBOLS: [&str; 4] = [
    "_Z12pointer_packIJldfEEvDpPT_",
    "_Z8pointersPKfPPvPFiifEPA4_fM4Paird",
    "__nv_static_27__85a8e2a1_7_tu_a_cu_c3d4e5f__ZN39_GLOBAL__N__85a8e2a1_7_tu_a_cu_c3d4e5f62anEPi",
    crate::names::CLAMP,
];

fn images() -> Vec<Vec<u8>> {
    let code = cubin(8, 90, &[kernel("k", &[4, 8, 5000]), kernel("l", &[])]);
    let text = ptx("sm_75", BODY);
    let plain = fatbin(&[entry(CUBIN, 90, 0, &code), entry(PTX, 75, 0, &text)]);
    vec![
        fatbin(&[entry(CUBIN, 90, LZ4, &code), entry(PTX, 75, ZSTD, &text)]),
        fatbin(&[group(ZSTD, &[(CUBIN, 90, &code), (PTX, 75, &text)])]),
        executable(&[(".nv_fatbin", &plain), (".rodata", &plain)]),
        plain,
        code,
        text,
    ]
}

/// Values that lengths and offsets go wrong with.
fn field() -> impl Strategy<Value = Vec<u8>> {
    let edges = vec![0, 1, 0xffff, 1 << 30, 1 << 31, u32::MAX.into(), u64::MAX];
    let value = prop_oneof![select(edges), 0..256_u64, any::<u64>()];
    (value, select(vec![1, 2, 4, 8])).prop_map(|field| fields(&[field]))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_images_are_survived(
        mut image in select(images()),
        edits in vec((any::<Index>(), field()), 1..6),
        cut in proptest::option::weighted(0.2, any::<Index>()),
    ) {
        for (place, field) in edits {
            let at = place.index(image.len() / field.len()) * field.len();
            image[at..at + field.len()].copy_from_slice(&field);
        }
        image.truncate(cut.map_or(usize::MAX, |cut| cut.index(image.len())));
        exercise::image(&image);
    }

    #[test]
    fn damaged_symbols_are_survived(
        symbol in select(SYMBOLS.to_vec()),
        edits in vec((any::<Index>(), "[0-9A-Za-z_<>(), é]{0,3}"), 0..4),
    ) {
        let mut symbol: Vec<char> = symbol.chars().collect();
        for (place, text) in edits {
            let at = place.index(symbol.len());
            symbol.splice(at..=at, text.chars());
        }
        exercise::name(&String::from_iter(symbol));
    }

    #[test]
    fn any_layout_reads_back(sizes in vec(1..4000_u64, 0..8), codec in select(vec![0, LZ4, ZSTD])) {
        let image = fatbin(&[entry(CUBIN, 90, codec, &cubin(8, 90, &[kernel("k", &sizes)]))]);
        let read = layout(&find(&image, "k").unwrap());
        prop_assert_eq!(read.iter().map(|p| u64::from(p.1)).collect::<Vec<_>>(), sizes);
    }
}
