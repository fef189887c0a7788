//! The changes that take etcd's users and roles from what they are to what `spec.clients` says.

use std::collections::{BTreeMap, BTreeSet};

use super::proto::Permission;
use super::proto::permission::Type;
use crate::api::{Access, Account, Accounts, Client, Grant};

/// etcd's own role, which may do everything.
const ROOT_ROLE: &str = "root";

/// The first key of a range, and the first that is past it.
pub type Range = (Vec<u8>, Vec<u8>);
/// `None` is a kind of access that we never give.
pub type Permissions = BTreeMap<Range, Option<Access>>;

/// The users and roles that concern us.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Register {
    pub is_enabled: bool,
    /// Each with its roles.
    pub users: BTreeMap<String, BTreeSet<String>>,
    pub roles: BTreeMap<String, Permissions>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    AddUser(String),
    DeleteUser(String),
    AddRole(String),
    DeleteRole(String),
    Give { user: String, role: String },
    Take { user: String, role: String },
    Permit(String, Range, Access),
    Forbid(String, Range),
    Enable,
}

impl Change {
    /// Changes of one round can be made in any order. Old keys are shut out first, and no right is
    /// taken before the one that replaces it has been given.
    pub fn round(&self) -> u8 {
        match self {
            Self::DeleteUser(_) | Self::AddUser(_) | Self::AddRole(_) => 0,
            Self::Permit(..) | Self::Give { .. } => 1,
            Self::Forbid(..) | Self::Take { .. } => 2,
            Self::DeleteRole(_) | Self::Enable => 3,
        }
    }
}

pub fn is_ours(name: &str) -> bool {
    name.starts_with(Client::MARK)
}

pub fn concerns_us(user: &str) -> bool {
    is_ours(user) || [Client::OPERATOR, Client::SHARED].contains(&user)
}

/// The user of any key that the shared client has had.
fn is_shared(user: &str) -> bool {
    user == Client::SHARED || user.starts_with(&format!("{}:", role_of(Client::SHARED)))
}

fn role_of(client: &str) -> String {
    format!("{}{client}", Client::MARK)
}

impl Register {
    pub fn changes_to(&self, accounts: &Accounts) -> Vec<Change> {
        let wanted = self.with(accounts);
        let stale_users = (self.users.keys()).filter(|it| !wanted.users.contains_key(*it));
        let mut changes = Vec::from_iter(stale_users.cloned().map(Change::DeleteUser));

        for (role, permissions) in &wanted.roles {
            let held = self.roles.get(role);
            changes.extend(held.is_none().then(|| Change::AddRole(role.clone())));
            for (range, access) in permissions {
                let new = access.filter(|_| held.and_then(|it| it.get(range)) != Some(access));
                changes.extend(new.map(|it| Change::Permit(role.clone(), range.clone(), it)));
            }
            let held = held.into_iter().flat_map(BTreeMap::keys);
            let stale = held.filter(|range| !permissions.contains_key(*range));
            changes.extend(stale.map(|range| Change::Forbid(role.clone(), range.clone())));
        }
        for (user, roles) in &wanted.users {
            let held = self.users.get(user);
            changes.extend(held.is_none().then(|| Change::AddUser(user.clone())));
            let held = held.cloned().unwrap_or_default();
            for role in roles.symmetric_difference(&held) {
                let is_wanted = roles.contains(role);
                let (user, role) = (user.clone(), role.clone());
                changes.push(match is_wanted {
                    true => Change::Give { user, role },
                    false => Change::Take { user, role },
                });
            }
        }
        let stale_roles = (self.roles.keys()).filter(|it| !wanted.roles.contains_key(*it));
        changes.extend(stale_roles.cloned().map(Change::DeleteRole));
        changes.extend((!self.is_enabled).then_some(Change::Enable));
        changes
    }

    /// What it should become. A person may have made `root` or `client`, and their roles stay.
    pub fn with(&self, accounts: &Accounts) -> Self {
        let mut wanted = Self {
            is_enabled: true,
            users: self.users.clone(),
            roles: BTreeMap::new(),
        };
        let shared = wanted.users.extract_if(.., |user, _| is_shared(user));
        let mut shared_roles = shared.map(|(_, roles)| roles).reduce(|a, b| &a | &b);
        wanted.users.retain(|user, _| !is_ours(user));
        let mut give = |user: &str, role: &str| {
            let roles = wanted.users.entry(user.to_owned()).or_default();
            roles.insert(role.to_owned());
        };
        give(Client::OPERATOR, ROOT_ROLE);
        for Account { client, key } in &accounts.clients {
            let (user, role) = (Client::user(&client.name, *key), role_of(&client.name));
            give(&user, if client.admin { ROOT_ROLE } else { &role });
            if !client.admin {
                (wanted.roles).insert(role, client.grants.iter().map(permission).collect());
            }
        }

        // The shared certificate could use every key while authentication was off, and must go on
        // working. But say that a person turned authentication on, and gave each application a
        // password beside that certificate. Giving it every key now would let them read each
        // other's. So its role is made only along with authentication, or when it is retired.
        let role = role_of(Client::SHARED);
        if !self.is_enabled || !accounts.shared || self.roles.contains_key(&role) {
            shared_roles.get_or_insert_default().insert(role.clone());
            let every_key = ((vec![0], vec![0]), Some(Access::ReadWrite));
            wanted.roles.insert(role, [every_key].into());
        }
        if let Some(roles) = shared_roles.filter(|_| accounts.shared) {
            wanted
                .users
                .insert(Client::shared_user(accounts.shared_key), roles);
        }
        wanted
    }
}

fn permission(grant: &Grant) -> (Range, Option<Access>) {
    let mut end = grant.prefix.as_bytes().to_vec();
    // No byte of UTF-8 is 255, so there is never a carry.
    end.last_mut().into_iter().for_each(|last| *last += 1);
    ((grant.prefix.clone().into(), end), Some(grant.access))
}

/// As etcd's API and its database have it.
pub fn permission_for((key, range_end): Range, access: Access) -> Permission {
    let kind = match access {
        Access::Read => Type::Read,
        Access::ReadWrite | Access::Owner => Type::ReadWrite,
    };
    Permission {
        r#type: kind.into(),
        key: key.into(),
        range_end: range_end.into(),
    }
}
