//! Why a backup cannot be read or written, in words that name the field to mend.

use std::error::Error;

use object_store::client::HttpError;

use crate::text::shortened;

use super::layout::Stored;

/// The store did not do as it was asked. That says nothing of the backups, unless one is missing.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {cause}")]
pub struct StoreError {
    what: String,
    cause: String,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The same request may well work in a moment.
    Passing,
    Missing,
    /// A bucket with Object Lock takes no write without a checksum.
    NeedsChecksum,
    /// It will go on until a person acts.
    Refused,
}

/// An object is gone, or does not hold what was written.
#[derive(Debug, thiserror::Error)]
#[error("{url} is {what}")]
pub struct Damage {
    pub url: String,
    pub what: String,
}

/// An object is encrypted to a key that we were not given.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Locked(pub(super) String);

impl Damage {
    pub fn new(url: &str, cause: impl std::fmt::Display) -> Self {
        Self {
            url: url.to_owned(),
            what: format!("damaged: {cause:#}"),
        }
    }

    /// If it is in a segment, the last revision that does not need that.
    pub fn last_revision_before(&self) -> Option<i64> {
        let (folder, file) = self.url.rsplit_once('/')?;
        Some(Stored::parse(folder, file, 0)?.span.after)
    }

    /// What a failure to read `url` says of that object.
    pub fn if_missing(url: &str, error: StoreError) -> anyhow::Error {
        match error.fault {
            Fault::Missing => Self {
                url: url.to_owned(),
                what: "missing".to_owned(),
            }
            .into(),
            _ => error.into(),
        }
    }
}

/// What a store calls a refusal, and what to do about it.
const CODES: [(&[&str], &str); 8] = [
    (
        &["NoSuchBucket", "ContainerNotFound", "InvalidBucketName"],
        "there is no such bucket; create it, or correct url",
    ),
    (
        &["InvalidAccessKeyId"],
        "the store does not know the access key; check the Secret of secretName, and endpoint",
    ),
    (
        &["SignatureDoesNotMatch", "AuthenticationFailed"],
        "the secret key is wrong; check the Secret of secretName, and that endpoint has no path",
    ),
    (
        &["ExpiredToken", "InvalidToken"],
        "the session token has expired or is wrong; renew it in the Secret of secretName",
    ),
    (
        &[
            "AuthorizationHeaderMalformed",
            "PermanentRedirect",
            "InvalidRegion",
            "IllegalLocationConstraintException",
        ],
        "the bucket is in another region; correct region",
    ),
    (
        &[
            "AccessDenied",
            "AuthorizationFailure",
            "AuthorizationPermissionMismatch",
        ],
        "the store denies that to these keys; check the Secret of secretName, and the bucket's policy",
    ),
    (
        &["RequestTimeTooSkewed"],
        "the clocks of the node and the store differ too much",
    ),
    (
        &[
            "QuotaExceeded",
            "XMinioAdminBucketQuotaExceeded",
            "XMinioStorageFull",
        ],
        "the store is full",
    ),
];

/// Signs of a slip in the words of TLS or of a server that is no store, and what to do about it.
const SLIPS: [(&[&str], &str); 9] = [
    (
        &["UnknownIssuer", "CaUsedAsEndEntity", "BadSignature"],
        "its certificate is from an unknown CA; add that to the Secret as ca.crt",
    ),
    (
        &["NotValidForName", "not valid for name"],
        "its certificate is for another name; put that name in endpoint",
    ),
    (
        &[
            "certificate expired",
            "certificate: Expired",
            "not valid yet",
            "NotValidYet",
        ],
        "its certificate has expired, or is not valid yet",
    ),
    (
        &["UnsupportedCertVersion"],
        "its certificate is of X.509 version 1; issue one with a subjectAltName",
    ),
    (
        &["InvalidContentType"],
        "it does not speak TLS there; begin endpoint with http://, or correct its port",
    ),
    (
        &["HTTP request to an HTTPS", "plain HTTP request was sent"],
        "it speaks only TLS there; begin endpoint with https://",
    ),
    (
        &["redirect without LOCATION"],
        "the bucket is in another region; correct region",
    ),
    (
        &["proxy authentication required"],
        "the proxy wants a password; give its address with that as HTTPS_PROXY in podTemplate.env, \
         in the place of proxy",
    ),
    (
        &["invalid list response", "Received redirect"],
        "what answers there is no object store, and may be its console; correct endpoint",
    ),
];

impl StoreError {
    /// Of a store's answer only its code is kept, since the rest can quote our signed request.
    pub(super) fn new(what: String, error: &object_store::Error) -> Self {
        let causes = || std::iter::successors(Some(error as &dyn Error), |it| (*it).source());
        let innermost = causes().last().map(ToString::to_string).unwrap_or_default();
        let whole = format!("{error} {innermost}");
        let code = between(&innermost, "<Code>", "</Code>");
        let status =
            between(&innermost, "status code: ", " ").and_then(|it| it.parse::<u16>().ok());
        let slip = SLIPS
            .iter()
            .find(|(signs, _)| signs.iter().any(|sign| whole.contains(sign)));
        let known = CODES
            .iter()
            .find(|(codes, _)| code.is_some_and(|code| codes.contains(&code)));
        let label = shortened(
            code.map_or(status.unwrap_or(0).to_string(), str::to_owned),
            60,
        );

        let (fault, cause) = if let Some((_, meaning)) = known {
            (Fault::Refused, format!("{meaning} ({label})"))
        } else if let Some((_, meaning)) = slip {
            (Fault::Refused, (*meaning).to_owned())
        } else if matches!(error, object_store::Error::NotFound { .. }) {
            (Fault::Missing, "there is no such object".to_owned())
        } else if code == Some("MissingContentMD5") || innermost.contains("Content-MD5") {
            (
                Fault::NeedsChecksum,
                format!("it wants a checksum ({label})"),
            )
        } else if matches!(status, Some(408 | 429 | 500..)) || code == Some("RequestTimeout") {
            (
                Fault::Passing,
                format!("the store is failing or busy ({label})"),
            )
        } else if status.is_some() || code.is_some() {
            let cause =
                format!("the store refuses ({label}); check endpoint and the Secret of secretName");
            (Fault::Refused, cause)
        } else if causes().any(|cause| cause.is::<HttpError>()) {
            let cause = shortened(innermost, 200);
            (
                Fault::Passing,
                format!("{cause}; if that lasts, check endpoint, and proxy"),
            )
        } else {
            (Fault::Refused, shortened(innermost, 200))
        };
        Self { what, cause, fault }
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
