use cudatrace_image::names::{ArgClass, ArgType, Filter, Names, stable_symbol};

use crate::exercise;

/// A lambda three deep in a function of an anonymous namespace, as PyTorch's dispatch makes them.
pub const CLAMP: &str = "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_\
    49_GLOBAL__N__0123abcd_16_TensorCompare_cu_4567cdef19launch_clamp_scalarERNS_18TensorIteratorBaseE\
    ENKUlvE_clEvENKUlvE5_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_";
const VECTOR_ADD: &str = "_Z10vector_addIfjEvPT_PKS0_T0_";

/// `-` stands for no type.
fn types(symbol: &str, sizes: &[u32]) -> String {
    let types = Names::of(symbol).arg_types(sizes).into_iter();
    let names: Vec<_> = types.map(|t| t.map_or("-".into(), |t| t.name)).collect();
    names.join("; ")
}

#[test]
fn short_names_stay_whole_while_they_fit() {
    for (symbol, full, short) in [
        ("_Z5saxpyifPfS_", "saxpy(int, float, float*, float*)", "saxpy"),
        ("_Z4blurIfLi3EEvT_", "void blur<float, 3>(float)", "blur<float, 3>"),
        ("_ZN12_GLOBAL__N_12anEPi", "(anonymous namespace)::an(int*)", "an"),
        ("__nv_static_9__a_1_b_c1__Z4samePi", "same(int*)", "same"),
        ("f", "f", "f"),
        ("_Znot mangled", "_Znot mangled", "_Znot mangled"),
    ] {
        let names = Names::of(symbol);
        assert_eq!((&*names.full, &*names.short), (full, short));
    }
}

#[test]
fn long_names_keep_the_operation_and_dtype() {
    let mul = "_ZN2at6native29vectorized_elementwise_kernelILi8ENS0_13BinaryFunctorIN3c108BFloat16ES4_S4_\
        NS0_15binary_internal10MulFunctorIS4_EEEESt5arrayIPcLm3EEEEviT0_T1_";
    let flash = "_Z44flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel\
        I23Flash_bwd_kernel_traitsILi64ELi128EN7cutlass6half_tEELb0ELb1EEvi";
    let gemm = "sm90_xmma_fprop_implicit_gemm_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_tilesize256x64x32_\
        warpgroupsize1x1x1_g1_execute_segment_k_off_kernel";
    for (symbol, short) in [
        (CLAMP, "vectorized_elementwise_kernel<4, launch_clamp_scalar::λ(float)>"),
        (mul, "vectorized_elementwise_kernel<8, MulFunctor<BFloat16>>"),
        (flash, "flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel<half_t>"),
        (gemm, "sm90_xmma_fprop_bf16bf16_bf16f32_f32_nhwckrsc_nhwc_256x64x32_warpgroupsize1…"),
    ] {
        let names = Names::of(symbol);
        assert_eq!(names.short, format!("{short}#{}", names.tag));
    }
}

#[test]
fn identity_ignores_the_build_but_not_the_file() {
    let rebuilt = CLAMP.replace("0123abcd", "99999999").replace("4567cdef", "00000000");
    let with_pid = CLAMP.replace("49_GLOBAL", "53_GLOBAL").replace("cdef19", "cdef_12319");
    for same in [&rebuilt, &with_pid] {
        assert_eq!(stable_symbol(CLAMP), stable_symbol(same));
        assert_eq!(Names::of(CLAMP), Names::of(same));
    }
    let elsewhere = CLAMP.replace("TensorCompare", "TensorCombine");
    assert_ne!(Names::of(CLAMP).tag, Names::of(&elsewhere).tag);

    let internal = "_Z1kIN37_INTERNAL_0123abcd_7_tu_a_cu_4567cdef2OpEEvT_";
    let rebuilt = internal.replace("0123", "ffff");
    assert_eq!(Names::of(internal), Names::of(&rebuilt));
}

#[test]
fn parameter_types() {
    for (symbol, sizes, expected) in [
        (VECTOR_ADD, &[8, 8, 4][..], "float*; float const*; unsigned int"),
        (VECTOR_ADD, &[8, 4, 4], "float*; -; unsigned int"),
        (VECTOR_ADD, &[8, 8], "-; -"),
        ("plain", &[4], "-"),
        ("_Z4nonev", &[1], "-"),
        ("_Z1kIJldfEEvDpPT_", &[8, 8, 8], "long*; double*; float*"),
        ("_Z1kIJldEEviDpT_", &[4, 8, 8], "int; long; double"),
        ("_Z1kIJEEvfDpT_i", &[4, 4], "float; int"),
        ("_Z1kIJldEEvDp3BoxIT_E", &[8, 8], "-; -"),
        ("_Z1kIJFvvElEEvDpPT_", &[8, 8], "-; -"),
        ("_Z1kIJldEEv3BoxIJDpT_EE", &[16], "Box<long, double>"),
        ("_Z1kPFiifEl", &[8, 8], "int (*)(int, float); long"),
        ("_Z1kIZ4mainEUliiE_EvT_f", &[4, 4], "main::{lambda(int, int)#1}; float"),
        ("_Z1kILi1EEv1BIXltT_Li2EEEi", &[1, 4], "B<(1)<(2)>; int"),
        ("_Z1kIZN1AltEiE1BEvT_i", &[1, 4], "A::operator<(int)::B; int"),
    ] {
        assert_eq!(types(symbol, sizes), expected, "{symbol}");
    }
}

#[test]
fn short_types() {
    for (name, short) in [
        ("float const*", "float const*"),
        ("main::{lambda(long)#1}", "main::λ(long)"),
        ("at::native::FillFunctor<c10::BFloat16>*", "FillFunctor<BFloat16>*"),
    ] {
        assert_eq!(ArgType::parse(name, 8).unwrap().short, short);
    }
}

#[test]
fn classes() {
    for (name, size, class) in [
        ("long const", 8, Some(ArgClass::Signed)),
        ("long", 4, None),
        ("unsigned char", 1, Some(ArgClass::Unsigned)),
        ("c10::Half", 2, Some(ArgClass::Half)),
        ("float const* restrict", 8, Some(ArgClass::Pointer)),
        ("void (* const)(int)", 8, Some(ArgClass::Pointer)),
        ("float (*) [4]", 8, Some(ArgClass::Pointer)),
        ("double Pair::*", 8, Some(ArgClass::Opaque)),
        ("void (Pair::*)(int*)", 16, Some(ArgClass::Opaque)),
        ("Box<float*>", 8, Some(ArgClass::Opaque)),
        ("decltype (a*)", 8, Some(ArgClass::Opaque)),
        ("my_const", 4, Some(ArgClass::Opaque)),
    ] {
        assert_eq!(ArgType::parse(name, size).map(|t| t.class), class, "{name}");
    }
}

#[test]
fn filters() {
    let keeps = |text: &str, symbol| Filter::parse(text).unwrap().matches(symbol, &Names::of(symbol));
    for text in ["vector_add<float,unsigned int>", " add < float , un", "nope|_Z10vec|"] {
        assert!(keeps(text, VECTOR_ADD), "{text}");
    }
    assert!(!keeps("vector_add<double|", VECTOR_ADD));
    assert!(Filter::parse(" | ").is_none());

    let Names { short, tag, .. } = Names::of(CLAMP);
    assert!(keeps(&short, CLAMP) && keeps(&tag, CLAMP));
    let tag = Names::of("k").tag;
    assert!(keeps(&format!("#{}", &tag[..3]), "k") && !keeps(&tag[..3], "k"));
}

#[test]
fn symbols_past_the_limits_stay_mangled_on_a_small_stack() {
    let nested = |open: &str, core: &str, close: &str, depth: usize| {
        format!("_Z1k{}{core}{}", open.repeat(depth), close.repeat(depth))
    };
    // Each parameter holds the one before twice.
    let doubling = ('0'..='9').chain('A'..='Z').map(|n| format!("S_IS{n}_S{n}_E"));
    let too_much = [
        format!("_Z1k{}", "i".repeat(64 << 10)),
        format!("_Z1k1AIiE{}", String::from_iter(doubling)),
        nested("P", "i", "", 30_000),
        nested("1AI", "i", "E", 10_000),
    ];
    let check = move || {
        for symbol in too_much {
            assert!(Names::of(&symbol).full == symbol, "{}", &symbol[..30]);
        }
        assert!(Names::of(&nested("1AI", "i", "E", 20)).full.starts_with("k(A<A<"));
        for depth in (0..300).step_by(3) {
            exercise::name(&nested("1AI", "i", "E", depth));
            exercise::name(&nested("PFv", "i", "E", depth));
            exercise::name(&nested("Z1f", "i", "E1A", depth));
            exercise::name(&nested("DTcl", "1f", "EE", depth));
            exercise::name(&format!("_Z1kIX{}Li1EEEvv", "ng".repeat(depth)));
        }
    };
    let thread = std::thread::Builder::new().stack_size(900 << 10).spawn(check);
    thread.unwrap().join().unwrap();
}
