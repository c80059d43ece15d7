//! JSON Lines logs, as they come back from editors and other tools.

use cudatrace_trace::event::LossKind;
use cudatrace_trace::read::Cause;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

use crate::damage::cap_memory;
use crate::exercise;
use crate::model::*;
use crate::strategies::{items, seeded};

const MOST_LINE_LEN: usize = 16 << 20;

/// Changes every line's object. Its keys come out sorted.
fn rewritten(log: &str, change: impl Fn(&mut Value)) -> String {
    let lines = log.lines().map(|line| {
        let mut value = serde_json::from_str(line).unwrap();
        change(&mut value);
        format!("{value}\n")
    });
    lines.collect()
}

fn refusal(text: impl AsRef<[u8]>) -> (u64, String) {
    match read(text).unwrap_err().cause {
        Cause::Line { line, reason } => (line, reason),
        other => panic!("no line is named: {other}"),
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn an_edited_log_reads_like_a_clean_one(items in items(20)) {
        let clean = log(&items);
        let unknown = "{\"type\":\"later\",\"id\":\"x\",\"pid\":[1],\"process\":{},\"tid\":[]}\n";
        for (name, text) in [
            ("CRLF", clean.replace('\n', "\r\n")),
            ("byte-order mark", format!("\u{feff}{clean}")),
            ("blank lines", format!("\n \n{}", clean.replace('\n', "\n\t\r\n\n"))),
            ("indented", clean.replace('\n', " \n  ")),
            ("no last newline", clean.trim_end().to_owned()),
            ("sorted keys", rewritten(&clean, |_| {})),
            ("unknown field", rewritten(&clean, |line| line["later"] = [[1]].into())),
            ("unknown type", format!("{unknown}{clean}{unknown}")),
        ] {
            prop_assert_eq!(&read(text).unwrap(), &items, "{}", name);
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn no_value_makes_the_reader_panic(
        items in items(6),
        places in vec(any::<Index>(), 1..4),
        value in select(vec!["0", "-1", "65535", "4294967295", "18446744073709551615", "1e99", "null"]),
    ) {
        cap_memory();
        let mut text = log(&items);
        for place in places {
            let numbers = text.match_indices("\":").map(|(at, _)| at + 2);
            let numbers = numbers.filter(|&at| text.as_bytes()[at].is_ascii_digit());
            let numbers: Vec<_> = numbers.collect();
            let start = numbers.get(place.index(numbers.len().max(1))).copied().unwrap_or(0);
            let len = text[start..].find(|c: char| !c.is_ascii_digit()).unwrap();
            text.replace_range(start..start + len, value);
        }
        exercise::read(text.as_bytes());
    }
}

/// jq before 1.7, JavaScript and spreadsheets hold every number as a double.
#[test]
fn arguments_survive_a_tool_that_rounds_numbers() {
    let mut launch = Launched::numbered(1);
    launch.kernel.symbol = Some("_Z4seedm".to_owned());
    launch.kernel.layout.as_mut().unwrap().params[0].size = 8;
    launch.args = Some(vec![0xff; 8]);
    let items = [launch.into()];
    let text = log(&items)
        .replace("18446744073709551615", "18446744073709552000")
        .replace("1700000000123456789", "1700000000123456800");
    assert_eq!(read(text).unwrap(), items);
}

#[test]
fn a_last_line_cut_at_any_byte_is_one_counted_loss() {
    let mut last = Launched::numbered(3);
    (last.range, last.cooperative) = (Some("é\u{1}\"😀".into()), true);
    let mut items = numbered(1..=2);
    let start = log(&items).len();
    items.push(last.into());
    let mut whole = log(&items);
    // Every part of a number's syntax, since a cut after `.`, `e` or a sign leaves no number at all.
    whole.insert_str(start + 1, r#""later":[-1.5e-7,2.25E+30],"#);
    let whole = whole.into_bytes();
    for len in start + 1..whole.len() - 1 {
        for ending in [&b""[..], b"\r\n\n", b"\0\0\0\0"] {
            let found = read([&whole[..len], ending].concat()).unwrap();
            assert_eq!(launches(&found), launches(&items[..2]), "{len}");
            let [loss] = losses(&found)[..] else { panic!("{len}: {found:?}") };
            assert_eq!((loss.kind, loss.count), (LossKind::Damaged, Some(1)));
            assert!(loss.reason.contains("line 4"), "{}", loss.reason);
        }
    }
}

#[test]
fn a_line_cut_by_a_kill_does_not_cost_the_lines_that_others_append() {
    let killed = log(&numbered(1..=2));
    let start = log(&numbered(1..=1)).len();
    let key = serde_json::from_str::<Value>(killed.lines().next().unwrap()).unwrap()["process"].to_string();
    let next = killed.replace(&key, "\"next\"");
    for len in start + 1..killed.len() {
        let found = read(format!("{}{next}", &killed[..len])).unwrap();
        let counts: Vec<_> = losses(&found).iter().map(|loss| loss.count).collect();
        match len + 1 == killed.len() {
            true => assert_eq!((ids(&found), counts), (vec![1, 2, 1, 2], vec![])),
            false => assert_eq!((ids(&found), counts), (vec![1, 1, 2], vec![Some(1)]), "{len}"),
        }
    }
}

#[test]
fn lines_of_processes_that_are_killed_together_are_one_loss_each() {
    let whole = log(&numbered(1..=2));
    let (start, last) = whole.split_at(log(&numbered(1..=1)).len());
    let key = serde_json::from_str::<Value>(last).unwrap()["process"].to_string();
    let of = |process: &str, text: &str| text.replace(&key, &format!("\"{process}\""));
    let starts = ["a", "b", "c"].map(|process| of(process, start)).concat();
    let [a, b, c] = ["a", "b", "c"].map(|process| of(process, last));
    for len in 1..a.len() - 1 {
        for (ending, launched, cuts) in [("", &[1, 1, 1][..], 2), (&c[..40], &[1, 1, 1], 3), (&c, &[1, 1, 1, 2], 2)] {
            // The kernel cuts between pages, so only the first can be too short to be told for a line.
            let found = read([&starts, &a[..len], &b[..len.max(40)], ending].concat()).unwrap();
            let counts: Vec<_> = losses(&found).iter().map(|loss| loss.count).collect();
            assert_eq!((&ids(&found)[..], counts), (launched, vec![Some(1); cuts]), "{len}");
        }
    }
}

#[test]
fn the_pid_serves_where_a_log_names_no_process() {
    let text = rewritten(&log(&numbered(1..3)), |line| {
        line.as_object_mut().unwrap().remove("process");
    });
    let both = format!("{text}{}", text.replace("\"pid\":4242", "\"pid\":7"));
    assert_eq!(ids(&read(both).unwrap()), [1, 2, 1, 2]);
}

#[test]
fn a_bad_line_is_refused_with_its_number_and_cause() {
    let clean = log(&numbered(1..3));
    for (text, line, cause) in [
        (clean.replace("\"id\":2", "\"id\":\"2\""), 3, "invalid type"),
        (clean.replace("\"grid\"", "\"grit\""), 2, "grid"),
        (clean.replace("01000000", "010"), 2, "argument 0"),
        (clean.replace(",\"api\"", ",\n\"api\""), 2, "one line"),
        (clean.replace("\"size\":4", "\"size\":40000"), 2, "limit"),
        (format!("[\n{clean}]"), 1, "array"),
        (format!("{clean}Killed\n"), 4, "expected"),
    ] {
        let found = refusal(text);
        assert!(found.0 == line && found.1.contains(cause), "{cause}: {found:?}");
    }
    let wide = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes);
    assert!(refusal(Vec::from_iter(wide)).1.contains("UTF-16"));
    let text_log = read("#1 +0.000412s [4242] saxpy<<<1, 1>>>()\n").unwrap_err();
    assert!(matches!(text_log.cause, Cause::TextLog), "{text_log}");
}

#[test]
fn a_line_may_be_16_mib_long_and_no_longer() {
    cap_memory();
    let clean = log(&numbered(1..2));
    let line = |len: usize| {
        let (start, end) = ("{\"type\":\"later\",\"text\":\"", "\"}");
        [start, &"x".repeat(len - start.len() - end.len()), end].concat()
    };
    let longest = format!("{clean}{}\r\n", line(MOST_LINE_LEN));
    assert_eq!(read(longest).unwrap(), numbered(1..2));
    for text in [format!("{clean}{}\n", line(MOST_LINE_LEN + 1)), format!("{clean}    {}\n", line(2 * MOST_LINE_LEN))] {
        let (line, reason) = refusal(text);
        assert!(line == 3 && reason.contains("16 MiB"), "{line}: {reason}");
    }
}
