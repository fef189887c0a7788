//! Tells the leader what this member has in the Secrets that a spec names for its CA and its settings.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::agents::Sources;
use crate::api::{Digest, Settings, Spec};
use crate::controllers::consent_of;
use crate::controllers::user_secrets::{Files, UserSecrets};
use crate::credentials::LEAF_LIFETIME;
use crate::engine::Site;
use crate::names::{ClusterKey, Revision};
use crate::pki::{Intermediate, Leaf, Usage};
use crate::plan::{Authority, Offer, Record, Records, Report};

/// A user's Secret is not watched, since that would bring every Secret of the cluster to us.
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);

/// One StretchCluster's. It costs nothing until a spec names such a Secret.
#[derive(Default)]
pub struct Offers {
    /// Of the record that `spec` is from.
    revision: Option<Revision>,
    /// While it names one.
    spec: Option<Box<Spec>>,
    looked_at: Option<Instant>,
    authority: Option<Box<Offer>>,
    setting_digests: BTreeMap<String, Digest>,
}

impl Offers {
    pub fn are_needed(&self) -> bool {
        self.spec.is_some()
    }

    pub fn fill_in(&self, report: &mut Report) {
        report.authority.clone_from(&self.authority);
        report.setting_digests.clone_from(&self.setting_digests);
    }

    /// What cannot be read just now stays as it was.
    pub async fn refresh(&mut self, report: &Report, records: &Records, from: Sources<'_>) {
        let stored = records.get(from.key).filter(|_| !report.unread);
        let Some((revision, record)) = stored
            .as_ref()
            .and_then(|it| Some((it.revision, it.record().ok()?)))
        else {
            return *self = Self::default();
        };
        if self.revision.replace(revision) != Some(revision) {
            let names_one = |spec: &Spec| {
                spec.authority_secret().is_some() || spec.secret_settings().next().is_some()
            };
            let spec = record.spec().filter(names_one).map(Box::new);
            if spec != self.spec {
                *self = Self {
                    revision: Some(revision),
                    spec,
                    ..Self::default()
                };
            }
        }
        let is_due = self
            .looked_at
            .is_none_or(|time| time.elapsed() >= BETWEEN_LOOKS);
        let Some(spec) = self.spec.as_deref().filter(|_| is_due) else {
            return;
        };
        self.looked_at = Some(Instant::now());

        let secrets = UserSecrets::of(from.client, from.key);
        match spec
            .authority_secret()
            .filter(|name| may_offer(name, report, spec, &from))
        {
            None => self.authority = None,
            Some(name) if let Ok(files) = secrets.read(name).await => {
                let authority = open(&files, spec, from.key)
                    .and_then(|it| check_unshared(it, from.key, records));
                self.authority = Some(Box::new(Offer {
                    secret: name.to_owned(),
                    authority,
                }));
            }
            Some(_) => {}
        }
        for (key, _) in spec.secret_settings().filter(|_| !report.pools.is_empty()) {
            let setting = Settings::from([(key.clone(), spec.config[key].clone())]);
            if let Ok(Ok(value)) = secrets.resolve(&setting).await {
                self.setting_digests
                    .insert(key.clone(), salted(&value, record));
            }
        }
    }
}

/// Why the CA that a spec names could not be used, as far as this member can tell.
pub async fn foresee_authority(
    client: &kube::Client,
    key: &ClusterKey,
    spec: &Spec,
    records: &Records,
) -> Option<String> {
    let name = spec.authority_secret()?;
    let files = UserSecrets::of(client, key).read(name).await.ok()?;
    let why = open(&files, spec, key)
        .and_then(|it| check_unshared(it, key, records))
        .err()?;
    Some(format!(
        "the Secret {name} of tls.authoritySecretName cannot be used here: {why}"
    ))
}

/// Its key goes to every member with a pool. So a member offers it only if an author here has named it,
/// or if it has a pool and trusts the others' authors.
fn may_offer(secret: &str, report: &Report, spec: &Spec, from: &Sources<'_>) -> bool {
    let authored = report
        .copy
        .as_ref()
        .and_then(|copy| copy.spec.as_ref()?.parse().ok());
    authored.is_some_and(|it| it.authority_secret() == Some(secret))
        || (consent_of(from.cache, &from.key.namespace).trusts_members
            && spec.has_pool_in(from.member))
}

fn open(files: &Files, spec: &Spec, key: &ClusterKey) -> Result<Authority, String> {
    let site = Site::new(key, spec.shape());
    let brokers = spec
        .brokers()
        .map(|(pool, ordinal)| site.host(&key.broker_name(pool, ordinal)));
    let leaf = Leaf {
        common_name: key.name.to_string(),
        names: Vec::from_iter(
            brokers
                .chain(site.client_names())
                .chain(spec.extra_names().iter().cloned()),
        ),
        usage: Usage::ServerAndClient,
        lifetime: LEAF_LIFETIME,
    };
    let root = files.get("ca.crt").unwrap_or_default();
    let read = Intermediate::read(
        files.get("tls.crt")?,
        files.get("tls.key")?,
        root,
        &leaf,
        Timestamp::now(),
    );
    let Intermediate {
        certificate,
        key,
        chain,
    } = read.map_err(|error| error.to_string())?;
    Ok(Authority {
        certificate,
        key,
        chain: Some(chain),
    })
}

fn check_unshared(
    authority: Authority,
    key: &ClusterKey,
    records: &Records,
) -> Result<Authority, String> {
    let state = records.state();
    let mut others = state.records.iter().filter(|(other, _)| *other != key);
    let user = others.find(|(_, stored)| {
        let engine = stored.record().ok().and_then(Record::engine);
        engine.is_some_and(|it| {
            it.secrets
                .clients_authorities()
                .any(|it| it.key == authority.key)
        })
    });
    match user {
        Some((other, _)) => Err(format!(
            "{other} uses this CA, and a key to either would open both; give each its own"
        )),
        None => Ok(authority),
    }
}

/// Viewers see the digest in a NodePool, and must not be able to try guesses against it.
fn salted(value: &Settings, record: &Record) -> Digest {
    Digest::of(&(record.engine().map(|it| &it.secrets.password), value))
}
