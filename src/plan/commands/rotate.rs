//! The commands that replace an engine's CAs, or one client's credentials.

use super::case::Case;
use super::refusal::{Refusal, require};
use crate::api::{Client, Feature, Rotate};
use crate::plan::record::{Change, Changes, Fleet, Rotation, RotationStage};
use crate::text::list;

impl Case<'_> {
    pub fn rotate(&self, rotate: &Rotate) -> Result<Changes, Refusal> {
        let mut engine = self
            .record
            .engine()
            .filter(|_| self.fleet.is_open())
            .ok_or(Refusal::NotOpen)?
            .clone();
        require(!self.spec.is_paused(), Refusal::Paused)?;
        // No broker could be restarted for it, and it would keep this group from taking the old one's brokers in.
        if let (Some(member), Rotate::Authorities | Rotate::DropOld(_)) =
            (self.fleet.awaited_member(), rotate)
        {
            return Err(Refusal::Unheard(member.clone()));
        }
        let rotation = &mut engine.secrets.rotation;
        let command = match rotate {
            Rotate::Client(name) => {
                self.renew_key(&mut engine.fleet, name)?;
                format!("rotate --client {name}")
            }
            Rotate::Authorities if rotation.is_some() => return Ok(Changes::new()),
            Rotate::Authorities if let Some(secret) = self.spec.authority_secret() => {
                return Err(Refusal::OwnAuthority(secret.to_owned()));
            }
            Rotate::Authorities => {
                *rotation = Some(Box::new(Rotation {
                    id: self.now.moment.read,
                    next: self.now.fresh.clone().ok_or(Refusal::NoTls)?,
                    stage: RotationStage::Trusting,
                }));
                "rotate --ca".to_owned()
            }
            Rotate::DropOld(id) => {
                let rotation = rotation
                    .as_mut()
                    .filter(|it| it.id == *id)
                    .ok_or(Refusal::NoRotation)?;
                match rotation.stage {
                    RotationStage::Trusting | RotationStage::Issuing => {
                        return Err(Refusal::TooEarly);
                    }
                    RotationStage::Awaiting => rotation.stage = RotationStage::Dropping,
                    RotationStage::Dropping => return Ok(Changes::new()),
                }
                "rotate --ca --drop-old".to_owned()
            }
        };
        Ok(vec![
            Change::Engine(engine),
            Change::Decide(self.entry(&command)),
        ])
    }

    fn renew_key(&self, fleet: &mut Fleet, name: &str) -> Result<(), Refusal> {
        let no_clients = || {
            Refusal::NoClients(
                match self.rules.has(Feature::Passwords) || self.rules.has(Feature::Roles) {
                    true => "NAME-client is replaced by --client client",
                    false => "NAME-client is replaced by --ca",
                },
            )
        };
        let key = self.now.moment.read;
        let clients = fleet.clients.as_mut().ok_or_else(no_clients)?;
        let known = list(clients.keys.keys());
        match clients.keys.get_mut(name) {
            Some(old) => *old = key,
            None if name == Client::SHARED && !clients.is_shared_retired => {
                clients.shared_key = Some(key)
            }
            None if known.is_empty() => return Err(no_clients()),
            None => {
                return Err(Refusal::NoSuchClient {
                    name: name.to_owned(),
                    known,
                });
            }
        }
        clients.is_revoking = true;
        Ok(())
    }
}
