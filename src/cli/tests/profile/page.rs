//! `report --html`, used in headless Chromium.

use serde_json::{Value, json};

use crate::job::{Random, SAXPY};
use crate::{AWKWARD, Recording, assert_has, read_back};

/// What `readers/use_page.py` saw in `scene`. The page must fetch nothing and raise no error.
fn used(recording: &Recording, scene: &str) -> Value {
    recording.report(&["--html", "page.html"]);
    let seen = read_back("use_page.py", &recording.path("page.html"), &[scene]);
    assert_eq!(json!([seen["requests"], seen["errors"], seen["title"]]), json!([[], [], "cudatrace report"]));
    seen
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn the_table_sorts_and_searches_and_the_timeline_zooms_and_answers_clicks() {
    let recording = Recording::of(|job| {
        for n in 1..=10 {
            job.n = n;
            job.launch(SAXPY, 800_000);
            job.launch_all("relu relu relu", 20_000);
            job.now_ns += 1_000_000;
            job.launch(AWKWARD, 1_000);
        }
    });
    let seen = used(&recording, "table");
    assert_has(text(&seen["verdict"]), &["5 launches, repeated 10 times"]);
    assert_eq!(seen["by_total"][0], "saxpy");
    assert_has(text(&seen["by_total"][2]), &["=1+1"]);
    assert_has(text(&seen["whole_name"]), &["</script><img src=x"]);
    assert_eq!(json!([seen["by_count"][0], seen["by_count_rising"][2]]), json!(["relu", "relu"]));
    assert_eq!(seen["searched"], json!(["saxpy"]));
    assert_has(
        text(&seen["clicked"]),
        &["#11 saxpy<<<4, 256>>>(int:4=3, float:4=2.5, float*:8=0x7f000000000c", "Ran 800 us"],
    );
    assert!(seen["zoomed_by"].as_f64().unwrap() > 2.0 && seen["panned_ns"].as_f64().unwrap() > 0.0, "{seen}");
    assert_eq!(seen["omissions"], "");
}

#[test]
fn a_million_launches_fit_in_20_megabytes_and_what_is_left_out_is_said() {
    let mut random = Random(4);
    let kernels: Vec<String> = (0..48).map(|nth| format!("kernel_{nth}")).collect();
    let recording = Recording::of(|job| {
        for nth in 0..1_000_000 {
            // Half of the launches have arguments that never repeat.
            job.n = random.below(1 << 31) as u32;
            job.now_ns += random.below(20_000);
            let kernel = if nth % 2 == 1 { SAXPY } else { &kernels[nth / 2 % kernels.len()] };
            job.launch(kernel, 1_000 + random.below(20_000));
        }
    });
    let seen = used(&recording, "last");
    let bytes = recording.path("page.html").metadata().unwrap().len();
    assert!(bytes < 20_000_000, "{bytes}");
    assert_has(text(&seen["clicked"]), &["#1000000 saxpy", "left out"]);
    assert_has(text(&seen["omissions"]), &["Arguments", "show --id"]);
    // Counting what is painted stands for timing it.
    assert!((100..5_000).contains(&seen["rectangles"].as_u64().unwrap()), "{seen}");
}

#[test]
fn untimed_and_empty_traces_have_pages() {
    let untimed = Recording::of(|job| {
        job.timing = None;
        job.launch_all("a b c", 0);
    });
    assert_has(text(&used(&untimed, "last")["clicked"]), &["#3 c", "No GPU time"]);
    assert_has(text(&used(&Recording::of(|_| {}), "open")["verdict"]), &["No kernel launch"]);
}
