//! Reads and changes the users and roles of one etcd.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Code, Status};

use super::accounts::{Change, Permissions, Register, concerns_us, is_ours, permission_for};
use super::channel::Channel;
use super::proto::auth_client::AuthClient;
use super::proto::permission::Type;
use super::proto::{
    AuthStatusResponse, AuthenticateRequest, Named, Nothing, Permission, RoleGrantRequest,
    RoleRevokeRequest, UserAddRequest, UserRole, user_add_request,
};
use crate::api::{Access, Accounts, Client};

/// Each call is a round trip between regions, so those that can are made side by side.
const AT_ONCE: usize = 32;

pub struct Auth(pub Channel);

impl Auth {
    pub async fn read(&self) -> Result<Register, Status> {
        let (is_enabled, users, roles) =
            tokio::try_join!(self.is_enabled(), self.users(), self.roles())?;
        Ok(Register {
            is_enabled,
            users,
            roles,
        })
    }

    /// It rises with each change of a user or a role. `None` with authentication off, and on etcd 3.4.
    pub async fn revision(&self) -> Result<Option<u64>, Status> {
        let status = self.status().await?;
        Ok(status.filter(|it| it.enabled).map(|it| it.revision))
    }

    /// `passwords` has those of the users that sign in by one.
    pub async fn give(
        &self,
        accounts: &Accounts,
        passwords: &BTreeMap<String, &str>,
    ) -> Result<(), Status> {
        let mut register = self.read().await?;
        // Data from a source can have a user of the same name, with the password of its own day.
        for (user, password) in passwords.iter().filter(|_| register.is_enabled) {
            if register.users.contains_key(user)
                && self.sign_in(user, password).await.is_err_and(|it| {
                    it.code() == Code::InvalidArgument || it.message().contains("no password user")
                })
            {
                self.make_one(Change::DeleteUser(user.clone()), passwords)
                    .await?;
                register.users.remove(user);
            }
        }
        let mut changes = register.changes_to(accounts);
        while let Some(first) = changes.iter().map(Change::round).min() {
            let round = Vec::from_iter(changes.extract_if(.., |it| it.round() == first));
            let made = stream::iter(round).map(|change| self.make_one(change, passwords));
            made.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        }
        Ok(())
    }

    fn client(&self) -> AuthClient<Channel> {
        AuthClient::new(self.0.clone())
    }

    async fn users(&self) -> Result<BTreeMap<String, BTreeSet<String>>, Status> {
        let mut names = self
            .client()
            .user_list(Nothing {})
            .await?
            .into_inner()
            .names;
        names.retain(|user| concerns_us(user));
        let read = stream::iter(names).map(|name| async {
            let roles = self.client().user_get(Named { name: name.clone() }).await?;
            Ok((name, roles.into_inner().names.into_iter().collect()))
        });
        read.buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn roles(&self) -> Result<BTreeMap<String, Permissions>, Status> {
        let mut names = self
            .client()
            .role_list(Nothing {})
            .await?
            .into_inner()
            .names;
        names.retain(|role| is_ours(role));
        let read = stream::iter(names).map(|name| async {
            let role = self.client().role_get(Named { name: name.clone() }).await?;
            Ok((name, permissions(role.into_inner().permissions)))
        });
        read.buffer_unordered(AT_ONCE).try_collect().await
    }

    /// `None` on etcd 3.4, which lacks the call.
    async fn status(&self) -> Result<Option<AuthStatusResponse>, Status> {
        match self.client().auth_status(Nothing {}).await {
            Err(status) if status.code() == Code::Unimplemented => Ok(None),
            answer => Ok(Some(answer?.into_inner())),
        }
    }

    /// etcd 3.4 tells only by how it refuses a user that does not exist.
    async fn is_enabled(&self) -> Result<bool, Status> {
        if let Some(status) = self.status().await? {
            return Ok(status.enabled);
        }
        match self.sign_in(Client::MARK, "").await {
            Err(status) if status.message().contains("is not enabled") => Ok(false),
            Err(status) if status.code() == Code::InvalidArgument => Ok(true),
            answer => answer.map(|()| true),
        }
    }

    async fn sign_in(&self, name: &str, password: &str) -> Result<(), Status> {
        let (name, password) = (name.to_owned(), password.to_owned());
        let request = AuthenticateRequest { name, password };
        self.client().authenticate(request).await.map(drop)
    }

    async fn make_one(
        &self,
        change: Change,
        passwords: &BTreeMap<String, &str>,
    ) -> Result<(), Status> {
        let mut auth = self.client();
        let made = match change {
            Change::AddUser(name) => {
                let password = passwords.get(&name).copied().unwrap_or_default().to_owned();
                let options = Some(user_add_request::Options {
                    no_password: password.is_empty(),
                });
                auth.user_add(UserAddRequest {
                    name,
                    password,
                    options,
                })
                .await
            }
            Change::DeleteUser(name) => auth.user_delete(Named { name }).await,
            Change::AddRole(name) => auth.role_add(Named { name }).await,
            Change::DeleteRole(name) => auth.role_delete(Named { name }).await,
            Change::Give { user, role } => auth.user_grant_role(UserRole { user, role }).await,
            Change::Take { user, role } => auth.user_revoke_role(UserRole { user, role }).await,
            Change::Permit(role, range, access) => {
                let permission = Some(permission_for(range, access));
                (auth.role_grant_permission(RoleGrantRequest { role, permission })).await
            }
            Change::Forbid(role, (key, range_end)) => {
                let request = RoleRevokeRequest {
                    role,
                    key: key.into(),
                    range_end: range_end.into(),
                };
                auth.role_revoke_permission(request).await
            }
            Change::Enable => auth.auth_enable(Nothing {}).await,
        };
        made.map(drop)
    }
}

fn permissions(listed: Vec<Permission>) -> Permissions {
    let read = |permission: Permission| {
        let access = match permission.r#type() {
            Type::Read => Some(Access::Read),
            Type::ReadWrite => Some(Access::ReadWrite),
            Type::Write => None,
        };
        ((permission.key.into(), permission.range_end.into()), access)
    };
    listed.into_iter().map(read).collect()
}
