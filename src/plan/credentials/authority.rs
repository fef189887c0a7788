//! Keeps the clients' CA as `tls.authoritySecretName` says. Each change of it is an ordinary rotation.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use crate::api::{Problem, Reason};
use crate::pki::Certificate;
use crate::plan::observed::{Offer, Situation, Survey};
use crate::plan::record::{
    Authorities, Authority, Change, Changes, Rotation, RotationStage, Secrets,
};

/// The CA that lasts longest of those that members have in that Secret, and `present` if that will do.
/// `None` until some member has looked.
pub fn offered<'a>(
    secret: &str,
    present: Option<&Authority>,
    now: &'a Situation<'_>,
) -> Result<Option<&'a Authority>, Problem> {
    let offers = || {
        let offers = now
            .reports()
            .filter_map(|(member, report)| Some((member, report.authority.as_deref()?)));
        offers.filter(|(_, offer)| offer.secret == secret)
    };
    let usable = offers().filter_map(|(_, offer)| check(offer, now.time).ok());
    let best = usable.max_by_key(|it| (expiry(it), Some(*it) == present));
    let complaint =
        offers().find_map(|(member, offer)| Some((member, check(offer, now.time).err()?)));
    match (best, complaint) {
        (None, Some((member, why))) => Err(Problem::new(
            Reason::AuthorityUnusable,
            format!(
                "the Secret {secret} of tls.authoritySecretName cannot be used in {member}: {why}"
            ),
        )),
        _ => Ok(best),
    }
}

fn check(offer: &Offer, time: Timestamp) -> Result<&Authority, String> {
    let authority = offer.authority.as_ref().map_err(String::clone)?;
    match expiry(authority).filter(|_| is_expiring(authority, time)) {
        Some(expiry) => Err(format!("the CA expires at {expiry}; have it issued again")),
        None => Ok(authority),
    }
}

/// Until it issues certificates, a rotation can begin anew with another CA.
pub fn follow_spec(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { secrets, now, .. } = *survey;
    let planned = match secrets.rotation.as_deref() {
        None => &secrets.authorities.as_ref()?.clients,
        Some(Rotation {
            stage: RotationStage::Trusting,
            next,
            ..
        }) => &next.clients,
        Some(_) => return None,
    };
    // A member that cannot be seen may have a better one, and a rotation would wait for it anyway.
    if !survey.fleet.is_open() || !now.members.keys().all(|member| now.is_seen(member)) {
        return None;
    }
    let (next, why) = successors(survey, planned)?;
    let rotation = Some(Box::new(Rotation {
        id: now.read,
        next,
        stage: RotationStage::Trusting,
    }));
    Some(vec![
        Change::Secrets(Secrets {
            rotation,
            ..secrets.clone()
        }),
        Change::Decide(now.decision("replacing the CAs").because(why)),
    ])
}

/// New CAs, if the spec calls for another than the clients' `present` one; and why it does.
fn successors(survey: &Survey<'_>, present: &Authority) -> Option<(Authorities, String)> {
    let (theirs, why) = match survey.spec.authority_secret() {
        Some(secret) => {
            let best = offered(secret, Some(present), survey.now)
                .ok()?
                .filter(|best| *best != present)?;
            (Some(best), format!("the Secret {secret} holds another"))
        }
        None if present.is_the_users() => (None, "the spec names no CA of the user's".to_owned()),
        None => return None,
    };
    let mut next = (survey.now.fresh_secrets)(survey.fleet.shape)?.authorities?;
    next.clients = theirs.cloned().unwrap_or(next.clients);
    Some((next, why))
}

/// Ends a rotation that a CA of the user's would not outlast, in favour of one that lasts.
pub fn outrun_expiry(survey: &Survey<'_>) -> Option<Changes> {
    let mut secrets = survey
        .secrets
        .rotation
        .is_some()
        .then(|| survey.secrets.clone())?;
    let (old, rotation) = secrets
        .authorities
        .as_mut()
        .zip(secrets.rotation.as_mut())?;
    let time = survey.now.time;
    let next = &rotation.next.clients;
    let lasts_longer = expiry(&old.clients).is_none_or(|it| Some(it) > expiry(next));
    let (what, why) = match rotation.stage {
        RotationStage::Dropping => {
            let (fresh, _) = has_expired(next, time).then(|| successors(survey, next))??;
            old.clients = std::mem::replace(&mut rotation.next.clients, fresh.clients);
            ("taking another CA for clients", "the new one has expired")
        }
        // No client of the old CA gets in, the operator among them, so there is nothing left to spare.
        RotationStage::Trusting if has_expired(&old.clients, time) => {
            rotation.next.peers = old.peers.clone();
            ("dropping the clients' old CA", "it has expired")
        }
        RotationStage::Trusting => return None,
        _ if is_expiring(next, time) && lasts_longer => {
            rotation.next.clients = old.clients.clone();
            (
                "going back to the clients' old CA",
                "the new one is about to expire",
            )
        }
        RotationStage::Issuing if !has_expired(&old.clients, time) => return None,
        _ if is_expiring(&old.clients, time) => {
            ("dropping the clients' old CA", "it is about to expire")
        }
        _ => return None,
    };
    rotation.stage = RotationStage::Dropping;
    Some(vec![
        Change::Secrets(secrets),
        Change::Decide(survey.now.decision(what).because(why)),
    ])
}

impl Secrets {
    /// The next moment at which a CA of the user's begins to expire, or has.
    pub fn next_time(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self
            .clients_authorities()
            .filter_map(last_stretch)
            .flat_map(|it| [it.start, it.end]);
        times.filter(|it| *it > now).min()
    }

    /// Brokers read their CAs only when they start, and no step can restart one that lets the operator in no more.
    pub fn has_dropped_an_expired_authority(&self, now: Timestamp) -> bool {
        self.rotation
            .as_ref()
            .is_some_and(|it| it.stage == RotationStage::Dropping)
            && self
                .authorities
                .as_ref()
                .is_some_and(|it| has_expired(&it.clients, now))
    }
}

fn is_expiring(authority: &Authority, time: Timestamp) -> bool {
    last_stretch(authority).is_some_and(|it| it.start <= time)
}

fn has_expired(authority: &Authority, time: Timestamp) -> bool {
    expiry(authority).is_some_and(|it| it <= time)
}

fn expiry(authority: &Authority) -> Option<Timestamp> {
    last_stretch(authority).map(|it| it.end)
}

/// The last tenth of the life of a CA of the user's, and a week at most. Ours outlast their engines.
fn last_stretch(authority: &Authority) -> Option<Range<Timestamp>> {
    authority.chain.as_ref()?;
    let Certificate {
        not_before,
        not_after,
        ..
    } = Certificate::from_pem(authority.certificate.as_bytes()).ok()?;
    let margin =
        (not_after.duration_since(not_before) / 10).min(SignedDuration::from_hours(7 * 24));
    Some(not_after.checked_sub(margin).ok()?..not_after)
}
