//! Who can sign in to etcd, and the promise that a key which was shut out stays out.

use std::collections::BTreeSet;

use super::engine::Engine;
use super::world::World;
use crate::api::{Account, Accounts, Action, Client};
use crate::plan::Record;

/// Of one engine, through its restores.
#[derive(Default)]
pub struct Keys {
    given: BTreeSet<String>,
    pub shut_out: BTreeSet<String>,
    /// The old group may have shut these out, and the promise leaves them out.
    unaudited: BTreeSet<String>,
}

impl Keys {
    /// A person has gone on without the old group, and the clients are changed before an audit could show what it did.
    pub fn note_unaudited(&mut self, record: &Record) {
        let recovery = record.fleet().and_then(|it| it.group_recovery.as_ref());
        if let Some(Action::Authorize { accounts }) = record.step.as_ref().map(|it| it.action())
            && recovery.is_some_and(|it| it.is_overruled)
            && record.given_accounts().is_none()
        {
            self.unaudited.extend(users(accounts));
        }
    }
}

fn users(accounts: &Accounts) -> BTreeSet<String> {
    let shared = accounts
        .shared
        .then(|| Client::shared_user(accounts.shared_key));
    accounts
        .clients
        .iter()
        .map(Account::user)
        .chain(shared)
        .collect()
}

impl Engine {
    pub fn authorize(&mut self, cluster: usize, accounts: &Accounts) {
        let (keys, users) = (&mut self.keys, users(accounts));
        let revoked = &(&keys.given - &users) - &keys.shut_out;
        for process in self.processes.values_mut() {
            process.revoked_watches.extend(revoked.iter().cloned());
        }
        keys.shut_out.extend(revoked);
        keys.given.extend(users);
        self.clusters[cluster].accounts = Some(accounts.clone());
    }
}

impl World {
    pub fn check_keys_stay_out(&self) {
        let shut_out = &(&self.engine.keys.shut_out - &self.engine.keys.unaudited);
        let open = self
            .ledger
            .open
            .filter(|it| !self.ledger.restores.superseded.contains(it));
        if let Some(open) =
            open.filter(|_| !shut_out.is_empty() && !self.ledger.has_run_the_release)
        {
            let accounts = self.engine.clusters[open].accounts.as_ref();
            let let_in = users(accounts.expect("authentication is off again"));
            assert!(
                let_in.is_disjoint(shut_out),
                "{:?} are let in again",
                &let_in & shut_out
            );
        }
    }

    /// For an engine that is `Ready`.
    pub fn check_watches_have_ended(&self, broker: &str) {
        let open = &self.engine.processes[broker].revoked_watches;
        assert!(
            open.is_subset(&self.engine.keys.unaudited) || self.ledger.has_run_the_release,
            "Ready, and {broker} serves a revoked key"
        );
    }
}
