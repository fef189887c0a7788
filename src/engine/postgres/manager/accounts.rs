//! Gives the primary the roles and databases of `spec.clients`. It drops nothing.
//!
//! Each database has a group for each access, such as `billing:read`. The groups hold the privileges, and a client is
//! only made a member. So what an owner has granted by hand stays as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{anyhow, bail};

use crate::api::Access;
use crate::engine::postgres::login::SHARED;
use crate::engine::postgres::protocol::Login;
use crate::engine::postgres::sql::{SUPERUSER, Session, array, identifier, literal};
use crate::text::list;

/// Begins the comment of each role that is a client's, or has been.
pub const MARK: &str = "stretchplane key ";
const GROUP_MARK: &str = "stretchplane group";
pub const APP_IS_TAKEN: &str = "the data has a role or a database app of its own, and the shared client would shut its users out; set spec.sharedClient to false";

#[derive(Clone, Copy)]
enum Object {
    Schema,
    Table,
    Sequence,
}

impl Object {
    fn keyword(self) -> &'static str {
        match self {
            Self::Schema => "schema",
            Self::Table => "table",
            Self::Sequence => "sequence",
        }
    }
}

/// Each access, with its privileges on tables and on sequences.
const PRIVILEGES: [(Access, &str, &str); 2] = [
    (Access::Read, "select", "select"),
    (
        Access::ReadWrite,
        "select, insert, update, delete, truncate",
        "select, usage, update",
    ),
];

fn group(database: &str, access: Access) -> String {
    let access = match access {
        Access::Read => "read",
        Access::ReadWrite => "write",
        Access::Owner => "owner",
    };
    format!("{database}:{access}")
}

/// An owner joins the writers, for the sake of the tables that an admin makes.
fn groups_of(login: &Login) -> impl Iterator<Item = String> {
    login.grants.iter().map(|(database, access)| match access {
        Access::Read => group(database, Access::Read),
        Access::ReadWrite | Access::Owner => group(database, Access::ReadWrite),
    })
}

/// A condition in SQL. Nobody has named the shared client, so it takes over nothing that has moved in.
pub fn has_its_own_app() -> String {
    format!(
        "(exists (select from pg_roles where rolname = '{SHARED}' and starts_with(shobj_description(oid, 'pg_authid'), '{MARK}') is not true)
        or exists (select from pg_database where datname = '{SHARED}') and not exists (select from pg_roles where rolname in ('{SHARED}', '{}')))",
        group(SHARED, Access::Owner)
    )
}

pub async fn authorize(socket_folder: &Path, logins: &[Login]) -> anyhow::Result<()> {
    let session = Session::open(socket_folder, "postgres").await?;
    let is_shared = |login: &Login| login.role == SHARED;
    if logins.iter().any(is_shared)
        && session
            .row(&format!("select {}", has_its_own_app()))
            .await?
            .is(0)
    {
        set_roles(
            &session,
            &Vec::from_iter(logins.iter().filter(|it| !is_shared(it)).cloned()),
        )
        .await?;
        bail!(APP_IS_TAKEN);
    }
    // First, so that no trouble with a database keeps a client from being shut out.
    set_roles(&session, logins).await?;

    let of_clients = format!(
        "select datname from pg_database join pg_roles as r on r.oid = datdba where rolname = any ({}) and exists
            (select from pg_roles where rolname = datname || ':owner')",
        array(logins.iter().map(|it| &it.role))
    );
    let mut databases = BTreeSet::from_iter(session.column(&of_clients).await?);
    databases.extend(logins.iter().flat_map(|it| it.grants.keys().cloned()));
    for database in &databases {
        set_up_database(&session, socket_folder, database, logins)
            .await
            .map_err(|error| anyhow!("in the database {database}: {error:#}"))?;
    }

    let grants = logins.iter().flat_map(|login| {
        let role = identifier(&login.role);
        groups_of(login)
            .map(move |it| format!("grant {} to {role} with set false;", identifier(&it)))
    });
    session
        .run(&format!(
            "set local client_min_messages = warning; {}",
            String::from_iter(grants)
        ))
        .await
}

/// No client of ours can sign in until it is authorized again.
pub async fn shut_all_out(session: &Session) -> anyhow::Result<()> {
    set_roles(session, &[]).await
}

async fn set_roles(session: &Session, logins: &[Login]) -> anyhow::Result<()> {
    let roles = session.rows(&format!("select rolname, starts_with(shobj_description(oid, 'pg_authid'), '{MARK}') from pg_roles")).await?;
    let is_ours = BTreeMap::from_iter(roles.iter().map(|row| (row.text(0), row.is(1))));
    let login_of = |role: &str| logins.iter().find(|it| it.role == role);
    let mut script = String::new();
    for Login {
        role: name,
        key,
        verifier,
        is_admin,
        ..
    } in logins
    {
        let (verb, role) = (
            if is_ours.contains_key(&**name) {
                "alter"
            } else {
                "create"
            },
            identifier(name),
        );
        let rank = if *is_admin {
            "superuser"
        } else {
            "nosuperuser"
        };
        script += &format!(
            "{verb} role {role} login {rank} password {}; comment on role {role} is {};",
            literal(verifier),
            literal(&format!("{MARK}{key}"))
        );
    }
    for (retired, _) in is_ours
        .iter()
        .filter(|(role, is_ours)| **is_ours && login_of(role).is_none())
    {
        script += &format!(
            "alter role {} nologin nosuperuser password null;",
            identifier(retired)
        );
    }

    let memberships = session.rows(&format!(
        "select pg_get_userbyid(member), pg_get_userbyid(roleid) from pg_auth_members
        where shobj_description(roleid, 'pg_authid') = '{GROUP_MARK}' and starts_with(shobj_description(member, 'pg_authid'), '{MARK}')"
    )).await?;
    for row in memberships {
        let mut groups = login_of(row.text(0)).into_iter().flat_map(groups_of);
        if !groups.any(|it| it == row.text(1)) {
            script += &format!(
                "revoke {} from {};",
                identifier(row.text(1)),
                identifier(row.text(0))
            );
        }
    }
    session.run(&script).await
}

async fn set_up_database(
    session: &Session,
    socket_folder: &Path,
    name: &str,
    logins: &[Login],
) -> anyhow::Result<()> {
    let (database, caretaker) = (identifier(name), group(name, Access::Owner));
    let find = format!(
        "select exists (select from pg_database where datname = {}), to_regrole({}) is not null",
        literal(name),
        literal(&identifier(&caretaker))
    );
    let found = session.row(&find).await?;
    if !found.is(1) {
        let groups = [Access::Read, Access::ReadWrite, Access::Owner]
            .map(|access| identifier(&group(name, access)));
        session
            .run(&String::from_iter(groups.map(|it| {
                format!("create role {it}; comment on role {it} is '{GROUP_MARK}';")
            })))
            .await?;
    }
    if !found.is(0) {
        session
            .run(&format!(
                "create database {database} owner {}",
                identifier(&caretaker)
            ))
            .await?;
    }

    let session = Session::open(socket_folder, name).await?;
    let present = session.row(
        "select pg_get_userbyid(datdba), starts_with(shobj_description(datdba, 'pg_authid'), 'stretchplane '), datacl is null
        from pg_database where datname = current_database()",
    ).await?;
    let former = present.text(0);
    // A client that is no longer the owner must lose what it owns. No superuser takes that, since a function
    // or a trigger runs with its owner's rights.
    let owner = match logins
        .iter()
        .find(|it| it.grants.get(name) == Some(&Access::Owner))
    {
        Some(login) => &login.role,
        None if logins.iter().any(|it| it.role == former) => &caretaker,
        None => former,
    };

    let mut script = String::new();
    if owner != former && present.is(1) {
        // That takes its other databases along.
        let others = session.column(&format!("select datname from pg_database where pg_get_userbyid(datdba) = {} and datname <> current_database()", literal(former))).await?;
        script += &format!(
            "reassign owned by {} to {};",
            identifier(former),
            identifier(owner)
        );
        script.extend(others.iter().map(|other| {
            format!(
                "alter database {} owner to {};",
                identifier(other),
                identifier(former)
            )
        }));
    }
    script += &format!("alter database {database} owner to {};", identifier(owner));
    // One that has moved in has users whom we know nothing of.
    let is_made_here =
        former == caretaker || logins.iter().any(|it| it.is_admin && it.role == former);
    if present.is(2) && is_made_here {
        script += &format!("revoke all on database {database} from public;");
    }

    let admins = logins.iter().filter(|it| it.is_admin).map(|it| &*it.role);
    let makers = list(admins.chain([owner, SUPERUSER]).map(identifier));
    for (access, on_tables, on_sequences) in PRIVILEGES {
        let group = identifier(&group(name, access));
        script += &format!(
            "grant connect{} on database {database} to {group};",
            if access == Access::Read {
                ""
            } else {
                ", temporary"
            }
        );
        for (privileges, object) in [
            ("usage", Object::Schema),
            (on_tables, Object::Table),
            (on_sequences, Object::Sequence),
        ] {
            let kind = object.keyword();
            script += &format!(
                "alter default privileges for role {makers} grant {privileges} on {kind}s to {group};"
            );
            let lacking = session.column(&lacking(object, privileges, &group)).await?;
            if !lacking.is_empty() {
                script += &format!(
                    "grant {privileges} on {kind} {} to {group};",
                    lacking.join(", ")
                );
            }
        }
    }
    session.run(&script).await
}

/// A query for the quoted names of the objects on which that group lacks one of those privileges.
///
/// A grant on a table waits for any transaction that has altered it, even if it changes nothing. So with
/// `grant on all tables`, a long migration would hold up every change of a password.
fn lacking(object: Object, privileges: &str, group: &str) -> String {
    let of_relations = |kinds| {
        let source = format!(
            "pg_namespace as n join pg_class as c on relnamespace = n.oid and relkind in ({kinds})"
        );
        ("c.oid::regclass", "relacl", source)
    };
    let (name, acl, source) = match object {
        Object::Schema => ("quote_ident(nspname)", "nspacl", "pg_namespace".to_owned()),
        Object::Sequence => of_relations("'S'"),
        Object::Table => of_relations("'r', 'p', 'v', 'm', 'f'"),
    };
    format!(
        "select {name} from {source} where nspname !~ '^pg_' and nspname <> 'information_schema'
        and not array(select lower(privilege_type) from aclexplode({acl}) where grantee = to_regrole({})) @> '{{{privileges}}}'",
        literal(group)
    )
}
