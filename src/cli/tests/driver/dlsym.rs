//! Interposing `dlsym` changes no look-up but those of hooked names, and doubles no record.

use std::path::Path;

use crate::case::{Case, ROUTES, library, plugin, program};
use crate::support::{Build, debug_shim, shim, stand_in};

/// Without optimisation nothing becomes a jump by luck.
fn both_builds() -> [&'static Path; 2] {
    [shim(), debug_shim()]
}

#[test]
fn other_names_resolve_from_the_callers_place() {
    let named = |who: &str| library("named_library").arg(format!("-DWHO=\"{who}\"")).output(&format!("lib{who}.so"));
    let (first, second) = (named("first"), named("second"));
    let app =
        Build::for_driver("hazards/look_ups.c").arg("-Wl,--no-as-needed").args([&first, &second]).output("look_ups");
    for shim in both_builds() {
        let run = Case::of(&app).arg(&second).preload(&[shim]).run();
        assert_eq!(run.stdout, "first first second second\n".repeat(4));
    }
}

#[test]
fn dlerror_is_clear_after_a_hit_and_names_the_symbol_after_a_miss() {
    let app = Build::for_driver("hazards/dlerror.c").output("dlerror");
    for shim in both_builds() {
        let run = Case::of(&app).preload(&[shim]).run();
        assert!(run.stdout.contains("cuLaunchKernel: null, named"));
        assert!(run.stdout.contains("cuLaunchKernel: found, clear"));
    }
}

#[test]
fn a_front_driver_and_its_back_make_one_record() {
    let front = library("front_driver")
        .arg(format!("-DBACK={:?}", stand_in()))
        .arg("-Wl,-Bsymbolic,-soname,libcuda.so.1")
        .output("libcuda.so.1");
    for route in ROUTES {
        for run in Case::of(program("saxpy", &[route])).arg("3").driver(&front).exact() {
            assert_eq!(["launch", "load", "sync"].map(|kind| run.of_type(kind).len()), [3, 1, 1], "{route}");
        }
    }
}

#[test]
fn a_local_plugin_finds_the_driver_that_it_brought() {
    let host = Build::for_driver("hazards/plugin_host.c").output("plugin_host");
    for shim in both_builds() {
        Case::of(&host).arg(plugin()).arg("1").preload(&[shim]).exact();
    }
}

#[test]
fn another_interposer_works_before_and_after_the_shim() {
    let other = library("other_interposer").output("libother.so");
    for shim in both_builds() {
        for order in [[shim, &other], [&other, shim]] {
            for run in Case::new("saxpy").arg("3").preload(&order).exact() {
                assert_eq!(run.stdout.matches("interposed").count(), 3);
            }
            // A look-up on the driver's own handle passes the other tool by, traced or not.
            Case::of(program("saxpy", &["-DVIA_DLSYM"])).arg("3").preload(&order).exact();
        }
    }
}

#[test]
fn a_malloc_wrapper_works_before_and_after_the_shim() {
    let wrapper = library("malloc_wrapper").output("libwrapper.so");
    for shim in both_builds() {
        for order in [[shim, &wrapper], [&wrapper, shim]] {
            for run in Case::of(program("saxpy", &["-DVIA_PROC_ADDRESS"])).arg("3").preload(&order).exact() {
                assert!(run.stdout.contains("saw the heap: 1"));
            }
        }
    }
}
