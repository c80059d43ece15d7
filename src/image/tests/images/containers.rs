use cudatrace_image::{Error, Index, Wrapper, modules};

use crate::exercise::measured;
use crate::synth::*;
use crate::{device, find, layout};

const K: &str = ".entry k(.param .u32 a) { ret; }";

fn cubin_entry(arch: u64, flags: u64, name: &str) -> Vec<u8> {
    entry(CUBIN, arch, flags, &cubin(8, arch, &[kernel(name, &[4])]))
}

fn ptx_entry(arch: u64, flags: u64) -> Vec<u8> {
    entry(PTX, arch, flags, &ptx(&format!("sm_{arch}"), K))
}

#[test]
fn every_codec_alone_and_in_groups() {
    let (code, text) = (cubin(8, 90, &[kernel("k", &[8, 4])]), ptx("sm_75", K));
    for codec in [0, LZ4, ZSTD] {
        let apart = [entry(PTX, 75, codec, &text), entry(CUBIN, 90, codec, &code)];
        let together = [group(codec, &[(PTX, 75, &text), (CUBIN, 90, &code)])];
        for image in [fatbin(&apart), fatbin(&together)] {
            let on = |number| Index::default().find(&[&image], "k", device(number));
            assert_eq!(layout(&on(90).unwrap()), [(0, 8), (8, 4)]);
            assert_eq!(layout(&on(80).unwrap()), [(0, 4)]);
        }
    }
}

#[test]
fn picks_the_entry_that_the_driver_would() {
    let image = fatbin(&[
        ptx_entry(75, 0),
        ptx_entry(100, 0),
        ptx_entry(120, SUFFIX_A),
        cubin_entry(80, 0, "k"),
        cubin_entry(86, 0, "k"),
        cubin_entry(90, 0, "k"),
        cubin_entry(90, SUFFIX_A, "k"),
        cubin_entry(100, SUFFIX_A, "k"),
        cubin_entry(100, SUFFIX_F, "k"),
    ]);
    let mut index = Index::default();
    for (number, arch) in [
        (75, "compute_75"),
        (80, "sm_80"),
        (89, "sm_86"),
        (90, "sm_90a"),
        (100, "sm_100a"),
        (103, "sm_100f"),
        (120, "compute_120a"),
        (121, "compute_100"),
        (70, "sm_100a"),
    ] {
        let info = index.find(&[&image], "k", device(number)).unwrap();
        assert_eq!(info.arch.to_string(), arch, "on {number}");
    }
}

#[test]
fn moves_on_to_further_fitting_entries_only() {
    let main = fatbin(&[cubin_entry(86, 0, "linked")]);
    let listed = fatbin(&[cubin_entry(90, 0, "newer"), ptx_entry(80, ZSTD)]);
    let (parts, mut index) = ([&fatbin(&[])[..], &main, &listed], Index::default());
    let mut on_86 = |symbol| index.find(&parts, symbol, device(86));
    assert!(on_86("k").unwrap().arch.is_ptx());
    assert_eq!(on_86("newer"), Err(Error::NoSuchKernel));

    let all = Index::default().architectures(&[&main, &listed, &main]);
    let all: Vec<_> = all.iter().map(ToString::to_string).collect();
    assert_eq!(all, ["sm_86", "sm_90", "compute_80"]);
}

#[test]
fn parses_an_entry_once_and_only_when_needed() {
    let image = fatbin(&[cubin_entry(80, ZSTD, "k"), cubin_entry(90, ZSTD, "k")]);
    let mut index = Index::default();
    let first = index.find(&[&image], "k", device(90)).unwrap();
    let wiped = vec![0; image.len()];
    assert_eq!(index.find(&[&wiped], "k", device(90)), Ok(first));
    assert!(index.find(&[&wiped], "k", device(80)).is_err());
}

#[test]
fn unreadable_entries_are_named() {
    let text = ptx("sm_75", K);
    let claiming = |codec, stored: &[u8], size| {
        let mut header = header(PTX, 75, codec);
        header.decompressed_size = size;
        header.around(&[], stored)
    };
    let lz4 = lz4_flex::block::compress(&text);
    let zstd = zstd::bulk::compress(&text, 1).unwrap();
    for (entry, cause) in [
        (entry(LTO_IR, 90, 0, b"bitcode"), "LTO IR cannot be read"),
        (claiming(LZ4, &lz4, 1 << 30), "does not hold the 1073741824"),
        (claiming(ZSTD, &zstd, 1 << 30), "does not hold the 1073741824"),
        (claiming(ZSTD, &zstd, 500), "does not hold the 500"),
        (claiming(LZ4, &lz4, 10), "damaged LZ4"),
        (claiming(ZSTD, &text, 10), "damaged zstd"),
        (inflated_ptx(75, &text, (1 << 30) + 1), "limit of 1 GiB"),
        (entry(CUBIN, 90, 0, &text), "damaged cubin"),
    ] {
        let error = find(&fatbin(&[entry]), "k").unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn a_cut_fatbin_keeps_its_whole_entries() {
    let image = fatbin(&[cubin_entry(80, 0, "kept"), cubin_entry(90, 0, "lost")]);
    let cut = &image[..image.len() - 1];
    assert!(find(cut, "kept").is_ok());
    assert_eq!(find(cut, "lost"), Err(Error::Truncated("fatbin")));
}

#[test]
fn measures_each_kind_of_image() {
    let indented = [vec![b' '; 40_000], ptx("sm_75", K)].concat();
    let code = cubin(7, 80, &[kernel("k", &[4])]);
    for image in [fatbin(&[ptx_entry(75, LZ4)]), code, indented] {
        let followed = [&image[..], &[0xab; 999]].concat();
        assert_eq!(measured(&image), Ok(image.len()));
        assert_eq!(measured(&followed), Ok(image.len()));
        assert_eq!(layout(&find(&followed, "k").unwrap()), [(0, 4)]);
        let cut = measured(&image[..image.len() - 1]);
        assert!(matches!(cut, Err(Error::Truncated(_))), "{cut:?}");
    }
    for other in [&b""[..], b"\0", b"hello\0", &executable(&[])] {
        assert_eq!(measured(other), Err(Error::NotAnImage));
    }
}

#[test]
fn wrappers() {
    let parse = |magic, version| {
        let bytes = fields(&[(magic, 4), (version, 4), (0x1000, 8), (0x2000, 8)]);
        Wrapper::parse(&bytes).map(|wrapper| (wrapper.fatbin, wrapper.list))
    };
    assert_eq!(parse(0x4662_43b1, 1), Some((0x1000, 0)));
    assert_eq!(parse(0x4662_43b1, 2), Some((0x1000, 0x2000)));
    assert_eq!(parse(0x4662_43b1, 3), None);
    assert_eq!(parse(0xba55_ed50, 1), None);
}

/// For each module, how many entries it has and whether it is damaged.
fn survey(file: &[u8]) -> Vec<(usize, bool)> {
    let modules = modules(file).unwrap().into_iter();
    modules.map(|m| (m.entries.len(), m.error.is_some())).collect()
}

#[test]
fn finds_fatbins_in_any_section() {
    let one = fatbin(&[ptx_entry(75, 0)]);
    let two = fatbin(&[ptx_entry(75, 0), cubin_entry(90, 0, "k")]);
    let registered = [&one[..], &[0; 24], &two].concat();
    let embedded = [&b"odd"[..], &one[..10], &two, &one[..20], &[0xff; 60]].concat();
    let file = executable(&[(".nv_fatbin", &registered), (".cask_resource", &embedded)]);
    assert_eq!(survey(&file), [(1, false), (2, false), (2, false)]);

    let without_section_table = &file[..file.len() - 8];
    let salvaged = survey(without_section_table);
    assert_eq!(salvaged, [(1, false), (2, false), (2, false), (0, true)]);
}

#[test]
fn reads_on_after_a_damaged_fatbin() {
    let sound = fatbin(&[ptx_entry(75, 0)]);
    let mut damaged = sound.clone();
    damaged[16 + 15] = 0x7f;
    let file = [&sound[..], &damaged, &sound].concat();
    assert_eq!(survey(&file), [(1, false), (0, true), (1, false)]);
}
