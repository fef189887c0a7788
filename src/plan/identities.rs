//! Ends of identities that need no step: joins that are called off, and identities given up.

use super::cause::Cause;
use super::editor::Editor;
use super::look::Look;
use super::record::fleet::{Broker, Phase, Request};
use super::wants::cause_to_leave;

impl Editor<'_> {
    /// Where a broker gets its id by starting, one that is no longer wanted may be joining just now.
    /// So it loses its permit first, and its pod only when it is sure to have stayed outside.
    pub fn call_off_joins(&mut self) {
        let survey = self.survey();
        let changes = survey
            .those(|look| look.broker.id.is_none())
            .filter_map(|look| {
                let Broker { pool, ordinal, .. } = look.broker;
                let (incarnation, phase) = match look.broker.phase {
                    Phase::Joining { .. } if look.is_surplus() => {
                        (look.broker.incarnation, Phase::CalledOff)
                    }
                    Phase::CalledOff
                        if survey.check_fresh().and(survey.may_forget(look)).is_ok() =>
                    {
                        (self.now.read, Phase::Waiting)
                    }
                    _ => return None,
                };
                let broker = Broker {
                    // Its pod stays while the engine still counts an identity at its address.
                    replacing: survey.fleet.has_predecessor_of(look.name),
                    ..Broker::new(pool, *ordinal, incarnation, phase)
                };
                Some((look.name.to_owned(), broker))
            });
        for (name, broker) in Vec::from_iter(changes) {
            if broker.phase == Phase::CalledOff {
                let entry = self.decision(format!("calling off the joining of {name}"));
                (self.journal).note(entry.about(&name).because("the spec has no place for it"));
            }
            self.journal.raise_barrier(self.now.read);
            self.fleet.brokers.insert(name, broker);
        }
    }

    /// Its raft has lost track of the voters, and a restart would only read the same from its disk.
    pub fn replace_unreadable_broker(&mut self) {
        let survey = self.survey();
        let is_due = |look: &Look<'_>| {
            look.is_fresh()
                && look.broker.phase == Phase::Voter
                && !look.broker.is_to_be_replaced()
                && look.cannot_read()
        };
        let name = survey
            .those(is_due)
            .next()
            .filter(|_| survey.has_quorum())
            .map(|it| it.name.to_owned());
        if let Some(name) = name {
            self.edit_broker(&name, |broker| broker.request = Some(Request::Replace));
            let entry = self.decision(format!("replacing {name}")).about(&name);
            self.journal
                .note(entry.because(Cause::CannotRead.explain(None)));
        }
    }

    /// Gives up every identity whose data is gone, or else begins with one that a person wants replaced.
    ///
    /// That one only gets an empty directory, and is then restarted in its turn and found to be `Lost`.
    /// So no identity that has been given up is still running.
    pub fn give_up_identities(&mut self) {
        let survey = self.survey();
        let (lost, mut asked): (Vec<_>, Vec<_>) = survey
            .those(|look| survey.fleet.is_open() && survey.is_to_be_given_up(look))
            .filter(|look| survey.check_fresh().and(survey.may_give_up(look)).is_ok())
            .partition(|look| look.broker.phase == Phase::Lost);
        asked.truncate(self.step.is_none().into());
        let decisions = lost.into_iter().chain(asked).map(|look| {
            let what = match look.broker.phase {
                Phase::Lost => format!("giving up the identity of {}", look.name),
                _ => format!("giving {} an empty directory", look.name),
            };
            let entry = self.explain(
                self.decision(what).about(look.name),
                cause_to_leave(look),
                Some(look),
            );
            (look.name.to_owned(), look.broker.clone(), entry)
        });
        for (name, mut broker, entry) in Vec::from_iter(decisions) {
            if broker.phase == Phase::Lost {
                self.fleet
                    .retired
                    .extend(broker.id.take().map(|id| (id, name.clone())));
                broker.renew(self.now.read);
            } else {
                (broker.incarnation, broker.replacing) = (self.now.read, true);
            }
            self.fleet.brokers.insert(name, broker);
            self.journal.decide(entry);
        }
    }
}
