//! Reads and changes the users and roles of one etcd.

use tonic::transport::Channel;
use tonic::{Code, Status};

use super::accounts::{Change, Permissions, Register, concerns_us, is_ours};
use super::proto::auth_client::AuthClient;
use super::proto::permission::Type;
use super::proto::{
    Named, Nothing, Permission, RoleGrantRequest, RoleRevokeRequest, UserAddRequest, UserRole,
    user_add_request,
};
use crate::api::{Access, Client};

pub struct Auth(pub AuthClient<Channel>);

impl Auth {
    pub async fn read(&mut self) -> Result<Register, Status> {
        let mut register = Register {
            is_enabled: self.is_enabled().await?,
            ..Register::default()
        };
        let users = self.0.user_list(Nothing {}).await?.into_inner().names;
        for name in users.into_iter().filter(|user| concerns_us(user)) {
            let roles = self.0.user_get(Named { name: name.clone() }).await?;
            (register.users).insert(name, roles.into_inner().names.into_iter().collect());
        }
        let roles = self.0.role_list(Nothing {}).await?.into_inner().names;
        for name in roles.into_iter().filter(|role| is_ours(role)) {
            let role = self.0.role_get(Named { name: name.clone() }).await?;
            (register.roles).insert(name, permissions(role.into_inner().permissions));
        }
        Ok(register)
    }

    /// etcd 3.4 tells only by how it refuses a user that does not exist.
    async fn is_enabled(&mut self) -> Result<bool, Status> {
        match self.0.auth_status(Nothing {}).await {
            Err(status) if status.code() == Code::Unimplemented => {}
            answer => return Ok(answer?.into_inner().enabled),
        }
        let name = Client::MARK.to_owned();
        match self.0.authenticate(Named { name }).await {
            Err(status) if status.message().contains("is not enabled") => Ok(false),
            Err(status) if status.code() == Code::InvalidArgument => Ok(true),
            answer => answer.map(|_| true),
        }
    }

    pub async fn make(&mut self, change: Change) -> Result<(), Status> {
        let auth = &mut self.0;
        let made = match change {
            Change::AddUser(name) => {
                let options = Some(user_add_request::Options { no_password: true });
                auth.user_add(UserAddRequest { name, options }).await
            }
            Change::DeleteUser(name) => auth.user_delete(Named { name }).await,
            Change::AddRole(name) => auth.role_add(Named { name }).await,
            Change::DeleteRole(name) => auth.role_delete(Named { name }).await,
            Change::Give { user, role } => auth.user_grant_role(UserRole { user, role }).await,
            Change::Take { user, role } => auth.user_revoke_role(UserRole { user, role }).await,
            Change::Permit(role, (key, range_end), access) => {
                let kind = match access {
                    Access::Read => Type::Read,
                    Access::ReadWrite => Type::ReadWrite,
                };
                let permission = Some(Permission {
                    r#type: kind.into(),
                    key: key.into(),
                    range_end: range_end.into(),
                });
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
