//! Reads a moment as the common tools print one.

use jiff::Timestamp;
use jiff::fmt::{rfc2822, strtime};

/// Of systemd, of `date` in English locales, of git, of web servers' logs, and of JavaScript.
const LAYOUTS: [&str; 7] = [
    "%a %Y-%m-%d %H:%M:%S %z",
    "%a %b %e %H:%M:%S %z %Y",
    "%a %b %e %I:%M:%S %p %z %Y",
    "%a %d %b %Y %I:%M:%S %p %z",
    "%a %b %e %H:%M:%S %Y %z",
    "%d/%b/%Y:%H:%M:%S %z",
    "%a %b %d %Y %H:%M:%S %z",
];

/// It must have an offset, or be in UTC. A zone's letters alone are refused, since CST names three.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let tidy = tidied(text);
    let by_layout = |layout| strtime::parse(layout, &tidy).ok()?.to_timestamp().ok();
    let since_1970 = || Timestamp::from_second(tidy.strip_prefix('@')?.parse().ok()?).ok();
    let iso = tidy.replace(" +", "+").replace(" -", "-");
    let read = (iso.parse().ok())
        .or_else(|| LAYOUTS.into_iter().find_map(by_layout))
        .or_else(|| {
            tidy.contains(['+', '-'])
                .then(|| rfc2822::parse(&tidy).ok())?
                .map(|it| it.timestamp())
        })
        .or_else(since_1970);
    read.ok_or_else(|| {
        let without_letters = iso.trim_end_matches(char::is_alphabetic).trim_end();
        match without_letters.parse::<jiff::civil::DateTime>() {
            Ok(local) => format!(
                "{text:?} has no offset, so it could be hours off; write {local}Z for UTC, or as \
                 in {local}+01:00"
            ),
            Err(_) => {
                format!("{text:?} is not a time with an offset, such as 2027-01-05T09:30:00+01:00")
            }
        }
    })
}

/// With single spaces, an offset in the place of UTC, and nothing that only repeats the offset.
fn tidied(text: &str) -> String {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "[]\"".contains(c));
    // Go adds the reading of a second clock, and JavaScript the zone's name.
    let text = text.split(" m=").next().unwrap_or_default();
    let text = text
        .split(" (")
        .next()
        .unwrap_or_default()
        .to_ascii_uppercase();
    let mut words = Vec::from_iter(text.split_whitespace());
    let is_offset = |word: &str| word.starts_with(['+', '-']);
    if let [.., offset, zone] = words[..]
        && is_offset(offset)
        && (is_offset(zone) || zone.chars().all(char::is_alphabetic))
    {
        words.pop();
    }
    let words = words.into_iter().map(|word| match word {
        "UTC" | "GMT" => "+0000",
        _ => word.strip_prefix("GMT").unwrap_or(word),
    });
    Vec::from_iter(words).join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_taken_as_tools_print_it() {
        for text in [
            "2027-01-05T08:30:00Z",
            "2027-01-05t09:30:00+01:00",
            " 2027-01-05 03:30:00-05:00\n",
            "2027-01-05 09:30:00 +0100",
            "2027-01-05 09:30:00+01",
            "2027-01-05 08:30:00 UTC",
            "2027-01-05T08:30Z",
            "2027-01-05 08:30:00 +0000 UTC",
            "2027-01-05 09:30:00.000 +0100 CET m=+12.5",
            "2027-01-05 12:30:00 +0400 +04",
            "Tue Jan  5 08:30:00 UTC 2027",
            "Tue Jan  5 08:30:00 AM UTC 2027",
            "Tue 05 Jan 2027 08:30:00 AM UTC",
            "Tue Jan 5 09:30:00 2027 +0100",
            "Tue, 05 Jan 2027 09:30:00 +0100",
            "Tue, 05 Jan 2027 08:30:00 GMT",
            "Tue 2027-01-05 08:30:00 UTC",
            "[05/Jan/2027:09:30:00 +0100]",
            "Tue Jan 05 2027 09:30:00 GMT+0100 (Central European Standard Time)",
            "@1799137800",
        ] {
            let read = moment(text).map(|time| time.to_string());
            assert_eq!(read.as_deref(), Ok("2027-01-05T08:30:00Z"), "{text:?}");
        }
    }

    #[test]
    fn a_time_with_no_offset_is_refused() {
        for (text, words) in [
            ("2027-01-05 08:30:00", "no offset"),
            ("2027-01-05", "no offset"),
            ("2027-01-05 08:30:00 CST", "no offset"),
            ("Tue Jan  5 08:30:00 CET 2027", "with an offset"),
            ("Tue, 05 Jan 2027 08:30:00 CET", "with an offset"),
            ("05/01/2027 08:30Z", "not a time"),
        ] {
            assert!(moment(text).unwrap_err().contains(words), "{text:?}");
        }
    }
}
