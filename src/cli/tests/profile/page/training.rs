//! The pages of training jobs that were recorded on a GPU.

use serde_json::{Value, json};

use super::STREAM;
use super::browser::{BROWSERS, CHROMIUM, assert_shows, fixture, id_in, moment_in, printed, shown, text, texts, tour};
use crate::{Recording, assert_has, column};

fn report(name: &str, flags: &[&str]) -> Value {
    serde_json::from_str(&printed("report", &fixture(name), &[flags, &["--json"]].concat())).unwrap()
}

#[test]
fn a_marked_launch_is_painted_counted_and_reached_by_mouse_and_keys() {
    let room = Recording::empty();
    let trace = fixture("finetune-timed");
    let (page, report) = (room.page_of(&trace, &[]), report("finetune-timed", &[]));
    let is_sought = |launch: &&Value| text(&launch["name"]).contains("cunn_SoftMaxForward");
    let sought = Vec::from_iter(shown(&trace, "launch").iter().filter(is_sought).map(|it| it["id"].as_u64().unwrap()));
    let (process, last) = (&report["processes"][0], sought.len() - 1);
    for browser in BROWSERS {
        let seen = tour(
            browser,
            json!([
                ["open", page], {"step": ["click_painted", "step "]},
                {"gap": ["click", "#views button", "Longest gap"]}, {"gap_painting": ["painting"]},
                ["click", "#views button", "Everything"], {"ink": ["ink", STREAM]},
                ["press", "/"], ["type", "cunn_SoftMaxForward"],
                {"marked_ink": ["ink", STREAM]}, {"count": ["text", "#marked"]},
                {"clicked": ["click_bright", STREAM, 8]}, ["click", "#views button", "Everything"],
                ["click_painted", STREAM], {"next": ["walk", "n", 3]}, {"place": ["text", "#marked"]},
                {"back": ["walk", "p", 3]}, {"span": ["span"]}, {"button": ["click", "#next"]},
                ["press", "Escape"], ["click", "tbody tr:last-child td.label"], {"scrolled": ["in_view", "#timeline"]},
                {"cause": ["click", "#causes button"]}, {"cause_span": ["span"]}, {"causes": ["texts", "#causes li"]},
            ]),
        );
        assert_has(text(&seen["step"]), &["Step", "From its first launch"]);
        let gap = &process["gpus"][0]["longest_gap"];
        assert_has(text(&seen["gap"]), &[&format!("until launch #{}", gap["next_id"])]);
        assert!((moment_in(text(&seen["gap"]), " from ") - gap["start_ns"].as_f64().unwrap()).abs() < 1_001.0);
        assert!(texts(&seen["gap_painting"]["texts"]).contains(&"longest gap"));
        // A marked bar is a pixel wider, and no bar vanishes.
        assert!((20..=seen["marked_ink"].as_u64().unwrap()).contains(&seen["ink"].as_u64().unwrap()), "{seen}");
        assert_eq!(seen["count"], format!("{} marked", sought.len()));
        let ids = |name: &str| Vec::from_iter(texts(&seen[name]).into_iter().map(id_in));
        assert!(ids("clicked").iter().all(|id| sought.contains(id)), "{:?}", seen["clicked"]);
        assert_eq!((&ids("next")[..], &ids("back")[..]), (&sought[..3], &[sought[1], sought[0], sought[last]][..]));
        assert_eq!(seen["place"], format!("3 of {} marked", sought.len()));
        assert_shows(&seen["span"], moment_in(text(&seen["back"][2]), " from "));
        assert_eq!((id_in(text(&seen["button"])), &seen["scrolled"]), (sought[0], &json!(true)));
        assert_eq!(seen["causes"], column(&report["causes"], "text"));
        assert_eq!(report["causes"][0]["first_id"], id_in(text(&seen["cause"])));
        assert_shows(&seen["cause_span"], moment_in(text(&seen["cause"]), " from "));
    }
}

#[test]
fn a_row_of_any_key_marks_exactly_its_launches() {
    let (room, trace) = (Recording::empty(), fixture("resnet-ops"));
    let (launches, stacks) = (shown(&trace, "launch"), shown(&trace, "stack"));
    // The frames of a launch's own line, or in the backward pass those of its forward operator.
    let frames = |launch: &Value| {
        let stack = stacks.iter().find(|stack| stack["stack"] == launch["stack"]).unwrap();
        (stack.get("forward").unwrap_or(&stack["python"]).as_array().unwrap().clone(), stack.get("forward").is_some())
    };
    let class_of =
        |it: &Value| frames(it).0.iter().find(|it| it["function"] == "forward").map(|it| it["class"].clone());
    let line_of = |launch: &Value| {
        let (frames, is_backward) = frames(launch);
        let own = frames.iter().find(|frame| !text(&frame["file"]).contains("-packages/"))?;
        let (file, pass) = (text(&own["file"]).rsplit('/').next()?, if is_backward { " (backward)" } else { "" });
        Some(format!("{file}:{} in {}{pass}", own["line"], text(&own["function"])))
    };
    let shape_of = |it: &Value| json!({ "grid": it["grid"], "block": it["block"], "shared_bytes": it["shared_bytes"] });
    let belongs = |key: &str, row: &Value, launch: &Value| match key {
        "op" => launch["ops"].as_array().and_then(|ops| ops.last()) == Some(&row["name"]),
        "module" => class_of(launch).as_ref() == Some(&row["name"]),
        "line" => line_of(launch).as_deref() == row["name"].as_str(),
        _ => launch["symbol"] == row["symbol"] && shape_of(launch) == row["shape"],
    };
    let (mut steps, mut expected) = (Vec::new(), Vec::new());
    for key in ["op", "module", "line", "shape"] {
        let report = report("resnet-ops", &["--by", key]);
        let rows = report["groups"].as_array().unwrap();
        // The smallest row that has several launches and, by shape, a kernel that has other shapes.
        let has_siblings = |row: &Value| rows.iter().filter(|it| it["symbol"] == row["symbol"]).count() > 1;
        let fit = rows.iter().enumerate().filter(|(_, row)| row["count"].as_u64() > Some(3) && has_siblings(row));
        let named = fit.filter(|(_, row)| !text(&row["name"]).starts_with('('));
        let (at, row) = named.min_by_key(|(_, row)| row["count"].as_u64()).unwrap();
        let ids = launches.iter().filter(|it| belongs(key, row, it)).map(|it| it["id"].as_u64().unwrap());
        let ids = Vec::from_iter(ids);
        steps.extend([
            json!(["open", room.page_of(&trace, &["--by", key])]),
            json!(["click", format!("tbody tr:nth-child({}) td.label", at + 1)]),
            json!({ key: ["walk", "n", ids.len() + 1] }),
        ]);
        expected.push((key, ids));
    }
    let seen = tour(CHROMIUM, steps.into());
    for (key, ids) in expected {
        let mut walked = Vec::from_iter(texts(&seen[key]).into_iter().map(id_in));
        assert_eq!(walked.pop(), walked.first().copied(), "by {key}, the walk comes round");
        walked.sort_unstable();
        assert_eq!(walked, ids, "by {key}");
    }
}

#[test]
fn a_launch_has_its_operators_and_line_and_memory_has_pytorchs_peak() {
    let (room, trace) = (Recording::empty(), fixture("resnet-ops"));
    let page = room.page_of(&trace, &["--by", "op"]);
    for browser in BROWSERS {
        let seen = tour(
            browser,
            json!([
                ["open", page], {"forward": ["click", "td.label", "aten::max_pool2d_with_indices"]},
                {"backward": ["click", "td.label", "aten::convolution_backward"]},
                {"peak": ["click", "#views button", "Peak memory"]}, {"painting": ["painting"]},
                ["click", "#holders summary"], {"holders": ["text", "#holders"]}, {"why": ["texts", "#why"]},
            ]),
        );
        assert_has(
            text(&seen["forward"]),
            &["Operator\naten::max_pool2d_with_indices", ", 64, 112, 112]", "Call site\n"],
        );
        assert_has(text(&seen["backward"]), &["in ConvolutionBackward0", "the gradient of aten::", "(backward)"]);
        // In that run `torch.cuda.max_memory_allocated` gave 3,067,036,160.
        assert_has(text(&seen["peak"]), &["at its peak", "2.9 GiB in tensors, of ", " reserved"]);
        assert!(texts(&seen["painting"]["texts"]).contains(&"peak 2.9 GiB"), "{seen}");
        assert_has(text(&seen["holders"]), &Vec::from_iter(printed("memory", &trace, &[]).lines()));
        assert_eq!(seen["why"], json!([]));
    }
}
