//! Whether each member's certificate is one that it and all its peers would accept.

use jiff::Timestamp;

use super::{Findings, Site};
use crate::cli::screen::age;
use crate::names::MemberName;
use crate::pki::{Credentials, EXPIRES_SOON};
use crate::text::list;

pub fn check(sites: &[Site], findings: &mut Findings) {
    let mut sound = Vec::new();
    for site in sites {
        let secret = format!("the Secret {}/{}", site.namespace, site.tls_secret_name);
        match findings.known(site, &site.tls_secret) {
            None => continue,
            Some(Some(_)) => {}
            Some(None) => {
                findings.fault(
                    format!("{site} lacks {secret}"),
                    format!(
                        "run `stretchplane bootstrap --member {}={}` with the --output-dir that \
                         holds the CA, or have cert-manager issue it",
                        site.member().map_or("NAME", MemberName::as_str),
                        site.context
                    ),
                );
                continue;
            }
        }
        // Before the chart is installed, the certificate is all that names the member.
        let named = || site.certificate()?.member();
        let Some(member) = site.member().cloned().or_else(named) else {
            findings.fault(
                format!("in {site}, {secret} holds no member's certificate"),
                "issue one with `stretchplane bootstrap`",
            );
            continue;
        };
        match load(&member, site, site) {
            Ok(credentials) => sound.push((site, member, credentials.expires)),
            Err(cause) => findings.told_fault(format!("in {site}, {secret}: {cause}")),
        }
    }

    let mut refused = Vec::new();
    for (site, member, expires) in &sound {
        let left = expires.duration_since(Timestamp::now());
        if left < EXPIRES_SOON {
            findings.warning(
                format!("the certificate of {site} expires in {}", age(left)),
                "run `stretchplane bootstrap` again, or see why cert-manager has not renewed it",
            );
        }
        let judges = sound.iter().map(|(judge, ..)| *judge);
        let judges: Vec<_> = judges
            .filter(|it| load(member, site, it).is_err())
            .collect();
        refused.push((site, judges));
    }
    // The odd one out is refused by the most, and distrusts the others only for being odd.
    let most = refused.iter().map(|(_, judges)| judges.len()).max();
    for (site, judges) in refused {
        if !judges.is_empty() && Some(judges.len()) == most {
            findings.fault(
                format!(
                    "the certificate of {site} is from another CA, and would be refused by {}",
                    list(judges)
                ),
                "issue every member's from one CA: delete the odd Secret, and run `stretchplane \
                 bootstrap` with the --output-dir that made the others",
            );
        }
    }
    if let Some(first) = sound.iter().map(|(_, _, expires)| *expires).min() {
        let left = age(first.duration_since(Timestamp::now()));
        findings.fine = format!("valid, and trusted by every member; the first expires in {left}");
    }
}

/// Checks `holder`'s certificate as the operator does, against the CAs that `judge` trusts.
fn load(member: &MemberName, holder: &Site, judge: &Site) -> Result<Credentials, String> {
    let [ca, certificate, key] = [(judge, "ca.crt"), (holder, "tls.crt"), (holder, "tls.key")]
        .map(|(site, key)| site.tls_file(key).unwrap_or_default());
    Credentials::from_pem(member, ca, certificate, key).map_err(|error| error.to_string())
}
