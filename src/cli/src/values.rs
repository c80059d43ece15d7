//! Flags' values, read as people type them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use cudatrace_trace::settings::Expected;

/// `3`, or `0-3` with both ends. An id may have the `#` that the log prints.
pub fn parse_span<T: FromStr + PartialOrd>(text: &str) -> Result<RangeInclusive<T>, Expected> {
    const SPAN: Expected = Expected("a number, or a range such as 0-3; commas separate several");
    let number = |text: &str| text.trim().trim_start_matches('#').parse().map_err(|_| SPAN);
    let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
    let span = number(first)?..=number(last)?;
    if span.is_empty() { Err(Expected("a range with its lower end first")) } else { Ok(span) }
}

/// Nanoseconds, from `2.5s`, `+300 ms` or `1m30s`. A bare number is seconds.
pub fn parse_time(text: &str) -> Result<u64, Expected> {
    const TIME: Expected = Expected("a time since the process began, such as 2.5s, 300ms or 1m30s");
    let text = text.trim().trim_start_matches('+').to_lowercase().replace(['µ', 'μ'], "u");
    let nanoseconds = |text: &str| humantime::parse_duration(text).map(|time| time.as_nanos()).map_err(|_| TIME);
    // A lone number is scaled here, since humantime refuses `.5s` and digits finer than a nanosecond.
    let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let unit = if number.len() == text.len() { "s" } else { &text[number.len()..] };
    match number.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number.is_sign_positive() => {
            Ok((number * nanoseconds(&format!("1{unit}"))? as f64).round() as u64)
        }
        _ => u64::try_from(nanoseconds(&text)?).map_err(|_| TIME),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_the_log_prints_them() {
        assert_eq!(parse_time("+0.000412s"), Ok(412_000));
        assert_eq!(parse_time("2"), Ok(2_000_000_000));
        assert_eq!(parse_time("1.5 MS"), Ok(1_500_000));
        assert!(parse_time("noon").is_err());
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for text in ["90", "90.", "90sec", "90 seconds", "1.5m", "1.5 MIN", ".025h", "1m30s", "1min 30s", "1M30S"] {
            assert_eq!(parse_time(text), Ok(90_000_000_000), "{text}");
        }
        for text in ["7us", "7µs", "7μs", "7000ns", "6999.6ns", "0.0000070001s"] {
            assert_eq!(parse_time(text), Ok(7_000), "{text}");
        }
        assert_eq!(parse_time("99999999999999h"), Ok(u64::MAX));
        for text in ["", "s", "-1s", "1m30", "1:30", "1,5s", "5 apples", "inf s"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_span_holds_both_its_ends() {
        for text in ["5-9", " 5 - 9 ", "#5-#9", "5–9"] {
            assert_eq!(parse_span::<u64>(text), Ok(5..=9), "{text}");
        }
        assert_eq!(parse_span::<u32>("+7"), Ok(7..=7));
        for text in ["", "-", "5-", "-5", "9-5", "1-2-3", "five"] {
            assert!(parse_span::<u32>(text).is_err(), "{text}");
        }
    }
}
