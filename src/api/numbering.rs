//! How an engine numbers the states of its data, and how a person writes such a number.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The code calls either number a revision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Numbering {
    /// Each change has the next number.
    #[default]
    Revision,
    /// By the offset in a log, in bytes.
    Lsn,
}

impl Numbering {
    pub fn is_revision(&self) -> bool {
        *self == Self::Revision
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Revision => "revision",
            Self::Lsn => "LSN",
        }
    }

    /// As in `48211` or `16/B374D848`.
    pub fn bare(self, number: i64) -> String {
        match self {
            Self::Revision => number.to_string(),
            Self::Lsn => format!("{:X}/{:X}", number >> 32, number & 0xFFFF_FFFF),
        }
    }

    /// As in `revision 48211`.
    pub fn one(self, number: i64) -> String {
        format!("{} {}", self.noun(), self.bare(number))
    }

    pub fn range(self, first: i64, last: i64) -> String {
        format!(
            "{}s {} to {}",
            self.noun(),
            self.bare(first),
            self.bare(last)
        )
    }
}

/// An error says what is wrong with it.
pub fn lsn(text: &str) -> Result<i64, String> {
    let half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
    let offset = (text.trim().trim_matches(['\'', '"']).split_once('/'))
        .and_then(|(high, low)| i64::try_from(half(high)? << 32 | half(low)?).ok());
    offset.ok_or_else(|| format!("{text:?} is no LSN, such as 16/B374D848"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_reads_back_as_it_is_written() {
        for text in ["16/B374D848", " 16/b374d848\n", "'0016/B374D848'"] {
            assert_eq!(Numbering::Lsn.bare(lsn(text).unwrap()), "16/B374D848");
        }
        for text in ["", "48211", "1/", "1/2/3", "1/100000000", "FFFFFFFF/0"] {
            assert!(lsn(text).unwrap_err().contains("is no LSN"), "{text}");
        }
    }
}
