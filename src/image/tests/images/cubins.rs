use cudatrace_image::Error;

use crate::synth::{Kernel, cubin, kernel, param_record, record};
use crate::{find, layout};

#[test]
fn both_abis_give_layout_and_resources() {
    let mut saxpy = kernel("saxpy", &[4, 4, 8, 8]);
    (saxpy.registers, saxpy.shared) = (23, 1200);
    saxpy.records.extend(record(0x05, &[(32, 4), (4, 4), (2, 4)]));
    saxpy.records.extend(record(0xee, &[(0, 8)]));
    for abi in [7, 8] {
        let image = cubin(abi, 86, &[kernel("other", &[]), saxpy.clone()]);
        let info = find(&image, "saxpy").unwrap();
        assert_eq!(layout(&info), [(0, 4), (4, 4), (8, 8), (16, 8)]);
        assert_eq!(info.arch.to_string(), "sm_86");
        assert_eq!(info.registers, Some(23));
        assert_eq!(info.static_shared_bytes, Some(1200));
        assert_eq!(info.max_threads, Some(256));

        let other = find(&image, "other").unwrap();
        assert_eq!((layout(&other), other.max_threads), (vec![], None));
        assert_eq!(find(&image, "sax"), Err(Error::NoSuchKernel));
    }
}

#[test]
fn parameters_stop_at_cudas_limit() {
    let kernels = [kernel("fits", &[4, 32_760]), kernel("over", &[4, 32_761])];
    let image = cubin(8, 90, &kernels);
    assert_eq!(layout(&find(&image, "fits").unwrap()), [(0, 4), (4, 32_760)]);
    assert_eq!(find(&image, "over").unwrap().params, Err(Error::ParamsTooLarge));
}

#[test]
fn a_flawed_layout_is_refused_and_costs_only_its_kernel() {
    let first = || param_record(0, 0, 8);
    for (records, cause) in [
        ([first(), param_record(2, 8, 4)], "missing or repeated"),
        ([first(), first()], "missing or repeated"),
        ([first(), param_record(1, 4, 4)], "overlap"),
        ([first(), vec![3, 0x19, 12, 0]], "do not add up"),
        ([first(), record(0x17, &[(0, 4)])], "is short"),
        ([first(), vec![4, 0x17, 200, 0]], "malformed"),
    ] {
        let flawed = Kernel { records: records.concat(), ..kernel("flawed", &[]) };
        let image = cubin(8, 90, &[flawed, kernel("sound", &[2])]);
        let error = find(&image, "flawed").unwrap().params.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(layout(&find(&image, "sound").unwrap()), [(0, 2)]);
    }
}

#[test]
fn the_code_hash_follows_the_code_alone() {
    let mut changed = kernel("changed", &[4]);
    changed.code[7] ^= 1;
    let image = cubin(8, 90, &[kernel("a", &[4]), kernel("b", &[8]), changed]);
    let hash = |symbol| find(&image, symbol).unwrap().code_hash.unwrap();
    assert_eq!(hash("a"), hash("b"));
    assert_ne!(hash("a"), hash("changed"));
}
