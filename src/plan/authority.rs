//! Keeps the clients' CA as `tls.authoritySecretName` says. Each change of it is an ordinary rotation.

use jiff::{SignedDuration, Timestamp};

use super::editor::Editor;
use super::secrets::{Authority, Rotation, RotationStage};
use super::situation::Situation;
use crate::api::{Problem, Reason};
use crate::pki::Certificate;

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
    let usable = offers().filter_map(|(_, offer)| offer.authority.as_ref().ok());
    let best = usable.max_by_key(|it| (validity(it).map(|(_, until)| until), Some(*it) == present));
    let complaint =
        offers().find_map(|(member, offer)| Some((member, offer.authority.as_ref().err()?)));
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

impl Editor<'_> {
    pub fn follow_authority(&mut self) {
        let Some(present) = self.secrets.authorities.as_ref().map(|it| &it.clients) else {
            return;
        };
        // A member that cannot be seen may have a better one, and a rotation would wait for it anyway.
        let are_all_seen = || {
            self.now
                .members
                .keys()
                .all(|member| self.now.is_seen(member))
        };
        if self.secrets.rotation.is_some() || !self.fleet.is_open() || !are_all_seen() {
            return;
        }
        let (theirs, why) = match self.spec.authority_secret() {
            Some(secret) => match offered(secret, Some(present), self.now) {
                Ok(Some(best)) if best != present => {
                    (Some(best), format!("the Secret {secret} holds another"))
                }
                _ => return,
            },
            None if present.is_the_users() => {
                (None, "the spec names no CA of the user's".to_owned())
            }
            None => return,
        };
        let Some(mut next) =
            (self.now.fresh_secrets)(self.fleet.shape).and_then(|it| it.authorities)
        else {
            return;
        };
        next.clients = theirs.cloned().unwrap_or(next.clients);
        let (id, stage) = (self.now.read, RotationStage::Trusting);
        self.secrets.rotation = Some(Box::new(Rotation { id, next, stage }));
        self.journal
            .decide(self.decision("replacing the CAs").because(why));
    }

    /// Moves a rotation on that a CA of the user's would not outlast.
    pub fn outrun_expiry(&mut self) {
        let (Some(old), Some(rotation)) = (&self.secrets.authorities, &mut self.secrets.rotation)
        else {
            return;
        };
        let (time, both) = (self.now.time, [&old.clients, &rotation.next.clients]);
        let why = match rotation.stage {
            // No client of the old CA gets in, the operator among them, so there is nothing left to spare.
            RotationStage::Trusting
                if validity(&old.clients).is_some_and(|(_, until)| until < time) =>
            {
                rotation.next.peers = old.peers.clone();
                "the old one has expired"
            }
            RotationStage::Awaiting if both.into_iter().any(|it| is_about_to_expire(it, time)) => {
                "one of the two is about to expire"
            }
            _ => return,
        };
        rotation.stage = RotationStage::Dropping;
        self.journal
            .decide(self.decision("dropping the clients' old CA").because(why));
    }
}

fn is_about_to_expire(authority: &Authority, time: Timestamp) -> bool {
    validity(authority).is_some_and(|(from, until)| {
        let margin = (until.duration_since(from) / 10).min(SignedDuration::from_hours(7 * 24));
        until.duration_since(time) < margin
    })
}

/// Of a CA of the user's. Ours outlast their engines.
fn validity(authority: &Authority) -> Option<(Timestamp, Timestamp)> {
    authority.chain.as_ref()?;
    let certificate = Certificate::from_pem(authority.certificate.as_bytes()).ok()?;
    Some((certificate.not_before, certificate.not_after))
}
