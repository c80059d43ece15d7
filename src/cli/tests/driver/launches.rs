//! Every launch entry point and every load, by every route to the driver.

use serde_json::{Value, json};

use crate::case::{Case, PER_THREAD, ROUTES, SAXPY, caller, column, distinct, of_args, program};
use crate::support::{Build, Format, stand_in_with};

#[test]
fn every_entry_point_is_traced_by_every_route() {
    for route in ROUTES {
        for flags in [&[route][..], &[route, PER_THREAD]] {
            for run in Case::of(program("entry_points", flags)).exact() {
                let launches = run.launches();
                assert_eq!(column(&launches, "api"), column(&run.ran(), "api"), "{flags:?}");
                assert_eq!(column(&launches, "id"), json!([1, 2, 3, 4, 5, 6, 7, 8, 9]));
                assert_eq!(column(&launches[..3], "cluster"), json!([null, [2, 1, 1], null]));
                let cooperative = json!([null, true, null, true, true, true, null, null, null]);
                assert_eq!(column(&launches, "cooperative"), cooperative);
            }
        }
    }
}

#[test]
fn a_launch_has_the_documented_fields() {
    for run in Case::new("saxpy").arg("2").exact() {
        let [process] = run.of_type("process")[..] else { panic!("{}", run.log) };
        let [first, second] = run.launches()[..] else { panic!("{}", run.log) };
        assert_eq!(&run.records[0], process);
        assert_eq!(process["argv"][1], "2");
        assert!(process["start_unix_ns"].as_u64().unwrap() > 1_600_000_000_000_000_000);
        assert!(run.records.iter().all(|line| line["process"].is_string() && line["process"] == process["process"]));

        assert_eq!((&first["pid"], &first["tid"]), (&json!(run.pid), &json!(run.pid)));
        assert_eq!(first["name"], "saxpy(int, float, float*, float*)");
        assert_eq!((&first["module"], &first["stream"], &first["args_from"]), (&json!(1), &json!(1), &json!("ptx")));
        assert_eq!(first["args"][0], json!({"size": 4, "offset": 0, "type": "int", "value": 1, "bytes": "01000000"}));
        assert_eq!(of_args(first, "offset"), json!([0, 4, 8, 16]));
        assert_eq!(of_args(first, "value"), json!([1, 0.5, "0x0", "0x9e3779b97f4a7c15"]));
        assert_eq!(first.get("error"), None);
        let [start, length, next] =
            [&first["time_ns"], &first["host_ns"], &second["time_ns"]].map(|ns| ns.as_u64().unwrap());
        assert!(length > 0 && start + length <= next, "{first}\n{second}");

        let [device] = run.of_type("device")[..] else { panic!("{}", run.log) };
        let facts = ["model", "compute_capability", "pci", "cuda"].map(|fact| &device[fact]);
        assert_eq!(json!(facts), json!(["Stand-in GPU 0", "9.0", "0000:10:00.0", "13.0"]));
        let libraries = column(&run.of_type("library"), "path").to_string();
        assert!(libraries.contains("/libcuda.so.1"), "{libraries}");
        assert_eq!(column(&run.of_type("load"), "module"), json!([1]));
    }
}

#[test]
fn every_load_and_look_up_names_its_kernels() {
    let compiled = |flags: &[&str], name| Build::nvcc("13").source("hazards/kernels.cu").args(flags).output(name);
    let ptx = compiled(&["-ptx"], "kernels.ptx");
    let cubin = compiled(&["-cubin", "-arch=sm_90"], "kernels.cubin");
    let fatbin = compiled(&["-fatbin", "-arch=sm_90"], "kernels.fatbin");
    let images =
        [(&ptx, "bare", "ptx"), (&cubin, "bare", "cubin"), (&fatbin, "bare", "cubin"), (&fatbin, "wrapped", "cubin")];
    for route in ROUTES {
        for (image, form, args_from) in images {
            for run in Case::of(program("loads", &[route])).arg(image).arg(form).exact() {
                let launches = run.launches();
                // Three launches from each of five modules, and eight from each of two libraries.
                let modules = (1..=7).flat_map(|module| vec![module; if module <= 5 { 3 } else { 8 }]);
                assert_eq!(column(&launches, "module"), modules.collect::<Value>(), "{route} {image:?}");
                for launch in launches {
                    assert_eq!(launch["args_from"], args_from, "{route} {form} {launch}");
                    let offsets = if launch["symbol"] == SAXPY { json!([0, 4, 8, 16]) } else { json!([0, 8, 40]) };
                    assert_eq!(of_args(launch, "offset"), offsets);
                }
            }
        }
    }
}

#[test]
fn failed_loads_and_look_ups_are_recorded() {
    for run in Case::new("failed_loads").exact() {
        let loads = run.of_type("load");
        assert_eq!(column(&loads, "status"), json!([200, 1, 1, 301, 1, 200, 0, 0]));
        assert_eq!(loads[0]["error"], "CUDA_ERROR_INVALID_IMAGE");
        let errors = run.of_type("error");
        assert_eq!(column(&errors, "status"), json!([400, 400, 500, 1, 1, 500]));
        assert_eq!((&errors[2]["api"], &errors[2]["symbol"]), (&json!("cuModuleGetFunction"), &json!("absent")));
    }
}

#[test]
fn a_kernel_with_no_code_for_the_gpu_leaves_an_error() {
    let case = Case::new("failed_loads").env("STAND_IN_NO_CODE", "1");
    for run in case.structured() {
        let error = run.of_type("error").pop().unwrap();
        let facts = ["api", "status", "error", "symbol", "architectures"].map(|fact| &error[fact]);
        assert_eq!(
            json!(facts),
            json!(["cuLibraryGetKernel", 209, "CUDA_ERROR_NO_BINARY_FOR_GPU", SAXPY, ["compute_75"]])
        );
    }
    assert!(case.format(Format::Text).run().log.contains("CUDA_ERROR_NO_BINARY_FOR_GPU"));
}

#[test]
fn streams_are_numbered_by_first_use_and_know_their_device() {
    for flags in [&[][..], &[PER_THREAD]] {
        for run in Case::of(program("streams", flags)).exact() {
            let launches = run.launches();
            let expected: Value = launches.iter().map(|launch| caller(launch)).collect();
            assert_eq!(column(&launches, "stream"), expected, "{flags:?}");
            assert_eq!(column(&run.of_type("device"), "model"), json!(["Stand-in GPU 0", "Stand-in GPU 1"]));
        }
    }
}

#[test]
fn each_answer_of_get_proc_address_reaches_its_own_function() {
    for run in Case::new("proc_address").exact() {
        let launches = &run.launches()[..4];
        assert_eq!(column(launches, "api"), column(&run.ran()[..4], "api"));
        assert_eq!(column(launches, "stream"), json!([1, 2, 1, 2]));
        assert_eq!(distinct(launches, "api"), 2);
    }
}

#[test]
fn an_unknown_variant_is_passed_on_and_owned_up_to() {
    for run in Case::new("future_variant").driver(&stand_in_with(&["-DSTAND_IN_FUTURE"])).structured() {
        assert_eq!((run.ran().len(), run.launches().len()), (2, 1));
        let reasons = column(&run.of_type("loss"), "reason").to_string();
        assert!(reasons.contains("cuLaunchKernel"), "{}", run.log);
    }
}

#[test]
fn more_shapes_than_a_thread_remembers_stay_apart() {
    Case::new("many_shapes").arg("5000").exact();
}
