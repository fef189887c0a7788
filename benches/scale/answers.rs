//! What a healthy etcd of three brokers, and an agent whose backups work, tell an operator.

use std::collections::BTreeMap;

use anyhow::{Context, bail};
use prost::Message;
use serde_json::json;

use self::etcd::{
    AuthStatusResponse, Member, MemberListResponse, Named, Names, Permission, Receipt,
    ResponseHeader, RoleGetResponse, RoleGrantRequest, StatusResponse, UserRole,
};
use crate::MEMBERS;
use crate::fleet::{NAMESPACE, VERSION};
use crate::lab::Result;

#[allow(dead_code, reason = "an operator at rest uses few of the messages")]
mod etcd {
    tonic::include_proto!("etcdserverpb");
}

/// One StretchCluster's.
#[derive(Default)]
pub struct Engine {
    name: String,
    has_authentication: bool,
    auth_revision: u64,
    users: BTreeMap<String, Vec<String>>,
    roles: BTreeMap<String, Vec<Permission>>,
}

impl Engine {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..Self::default()
        }
    }

    /// A broker's id is its member's place in [`MEMBERS`], from 1. The first leads.
    pub fn answer(&mut self, id: u64, method: &str, request: &[u8]) -> Result<Vec<u8>> {
        let header = Some(ResponseHeader {
            cluster_id: 1,
            member_id: id,
            revision: 1,
            raft_term: 2,
        });
        let names = |names| Names { names }.encode_to_vec();
        let name = || Named::decode(request).map(|it| it.name);
        match method {
            "Range" | "LeaseTimeToLive" => return Ok(Receipt { header }.encode_to_vec()),
            "Status" => return Ok(status(header).encode_to_vec()),
            // It is asked after a read has been slow.
            "Alarm" => return Ok(Vec::new()),
            "MemberList" => return Ok(self.members().encode_to_vec()),
            "AuthStatus" => {
                let (enabled, revision) = (self.has_authentication, self.auth_revision);
                return Ok(AuthStatusResponse { enabled, revision }.encode_to_vec());
            }
            "UserList" => return Ok(names(self.users.keys().cloned().collect())),
            "RoleList" => return Ok(names(self.roles.keys().cloned().collect())),
            "UserGet" => return Ok(names(self.user(&name()?)?.clone())),
            "RoleGet" => {
                let permissions = self.role(&name()?)?.clone();
                return Ok(RoleGetResponse { permissions }.encode_to_vec());
            }
            "AuthEnable" => self.has_authentication = true,
            "UserAdd" => drop(self.users.insert(name()?, Vec::new())),
            "RoleAdd" => drop(self.roles.insert(name()?, Vec::new())),
            "UserGrantRole" => {
                let UserRole { user, role } = UserRole::decode(request)?;
                self.user(&user)?.push(role);
            }
            "RoleGrantPermission" => {
                let RoleGrantRequest { role, permission } = RoleGrantRequest::decode(request)?;
                self.role(&role)?.extend(permission);
            }
            _ => bail!("no stand-in answers {method}"),
        }
        self.auth_revision += 1;
        Ok(Vec::new())
    }

    fn members(&self) -> MemberListResponse {
        let members = (1..).zip(MEMBERS).map(|(id, member)| {
            let url = |port| {
                vec![format!(
                    "https://{}-{member}-0.{NAMESPACE}.svc:{port}",
                    self.name
                )]
            };
            Member {
                id,
                peer_urls: url(2380),
                client_urls: url(2379),
                is_learner: false,
            }
        });
        MemberListResponse {
            members: members.collect(),
        }
    }

    fn user(&mut self, name: &str) -> Result<&mut Vec<String>> {
        self.users.get_mut(name).context("no such user")
    }

    fn role(&mut self, name: &str) -> Result<&mut Vec<Permission>> {
        self.roles.get_mut(name).context("no such role")
    }
}

fn status(header: Option<ResponseHeader>) -> StatusResponse {
    StatusResponse {
        header,
        version: VERSION.to_owned(),
        db_size: 1 << 20,
        db_size_in_use: 1 << 20,
        leader: 1,
        ..StatusResponse::default()
    }
}

pub fn of_an_agent() -> String {
    let time = "2027-01-01T00:00:00Z";
    let answer = json!({
        "verdict": {"holds": true, "reason": "AsExpected", "message": "changes are being archived"},
        "known": {"lastSnapshotTime": time, "lastVerifiedTime": time, "recoverableFrom": time},
    });
    answer.to_string()
}
