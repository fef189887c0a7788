//! A schedule as a CronJob takes it.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub enum Schedule {
    Calendar(Box<Cron>, TimeZone),
    Interval(Duration),
}

impl Schedule {
    pub(super) fn zone(name: &str) -> Result<TimeZone, String> {
        TimeZone::get(name.trim()).map_err(|_| {
            format!("{name:?} is not the name of a zone, such as Europe/Berlin or UTC")
        })
    }

    pub(super) fn interval_in(text: &str) -> Option<&str> {
        text.trim().strip_prefix("@every")
    }

    pub(super) fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        if let Some(length) = Self::interval_in(text) {
            let length = humantime::parse_duration(length.trim()).ok();
            // Like a CronJob, it runs once a second at most.
            return (length.map(|length| Self::Interval(length.max(Duration::from_secs(1)))))
                .ok_or_else(|| format!("{text:?} has no length of time, as \"@every 6h\" has"));
        }
        if text.contains("TZ=") {
            return Err(format!("{text:?} names a zone; put that in timeZone"));
        }
        let parser = CronParser::builder()
            .seconds(Seconds::Disallowed)
            .year(Year::Disallowed)
            .sloppy_ranges(true);
        let cron = parser
            .build()
            .parse(&text.trim().replace("@midnight", "@daily"))
            .map_err(|cause| {
                format!(
                    "{text:?} is not the five fields of a CronJob, such as \"0 */6 * * *\": {cause}"
                )
            })?;
        let schedule = Self::Calendar(cron.into(), zone);
        match schedule.next_after(Timestamp::UNIX_EPOCH) == Timestamp::MAX {
            true => Err(format!("{text:?} names a day that never comes")),
            false => Ok(schedule),
        }
    }

    /// [`Timestamp::MAX`] if there is no such time.
    pub fn next_after(&self, time: Timestamp) -> Timestamp {
        let next = match self {
            Self::Calendar(cron, zone) => {
                let next = cron.find_next_occurrence(&time.to_zoned(zone.clone()), false);
                next.ok().map(|next| next.timestamp())
            }
            Self::Interval(length) => time.checked_add(*length).ok(),
        };
        next.unwrap_or(Timestamp::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_local_time_when_the_clocks_change() {
        let schedule = Schedule::parse("0 4 * * *", Schedule::zone("Europe/Berlin").unwrap());
        let next = |time: &str| schedule.as_ref().unwrap().next_after(time.parse().unwrap());
        assert_eq!(
            next("2027-03-26T03:00:00.5Z").to_string(),
            "2027-03-27T03:00:00Z"
        );
        assert_eq!(
            next("2027-03-27T03:00:00Z").to_string(),
            "2027-03-28T02:00:00Z"
        );
    }
}
