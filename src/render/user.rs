//! The user and the group that a broker runs as, where its namespace dictates them.

use serde_json::Value;

use crate::api::labels;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub id: u32,
    pub group: u32,
}

impl User {
    /// The first ids of the namespace's ranges, which are those that OpenShift itself would pick.
    pub fn dictated_by(namespace: &Value) -> Option<Self> {
        // A range is `FIRST/COUNT` or `FIRST-LAST`, and there may be several.
        let first = |annotation: &str| {
            let ranges = namespace["metadata"]["annotations"][annotation].as_str()?;
            ranges.split(['/', '-', ',']).next()?.trim().parse().ok()
        };
        let id = first(labels::USER_RANGE)?;
        let group = first(labels::GROUP_RANGE).unwrap_or(id);
        Some(Self { id, group })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn takes_the_first_id_of_each_range() {
        for (users, groups, expected) in [
            (
                Some("1000660000/10000"),
                None,
                Some((1_000_660_000, 1_000_660_000)),
            ),
            (
                Some("5000-5999"),
                Some("7000/10,9000/10"),
                Some((5000, 7000)),
            ),
            (Some("any"), Some("7000/10"), None),
            (None, None, None),
        ] {
            let annotations = json!({labels::USER_RANGE: users, labels::GROUP_RANGE: groups});
            let user = User::dictated_by(&json!({"metadata": {"annotations": annotations}}));
            assert_eq!(user.map(|user| (user.id, user.group)), expected);
        }
    }
}
