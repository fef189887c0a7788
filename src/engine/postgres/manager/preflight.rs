//! Names what would keep a copy of another server from working here, before anything is copied.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use serde::Deserialize;

use super::accounts;
use super::home::{Home, remove};
use super::outside::{Outside, Unusable};
use crate::backup::agent::volume::{Room, bytes_in};
use crate::engine::postgres::order::{Duty, Order};
use crate::engine::postgres::programs::{output, tool};
use crate::engine::postgres::protocol::BrokerFile;
use crate::engine::postgres::scratch::Scratch;
use crate::engine::postgres::settings::{SHARED_LIMITS, as_text};
use crate::engine::postgres::sql::{SUPERUSER, Session, literal};
use crate::text::{list, size};

#[derive(Deserialize)]
struct Server {
    major: u32,
    built_for: String,
    has_superuser: bool,
    tablespaces: Vec<String>,
    databases: Vec<String>,
    has_its_own_app: bool,
    settings: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Database {
    bytes: u64,
    extensions: Vec<String>,
    collations: BTreeSet<Collation>,
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Collation {
    provider: char,
    locale: String,
    version: Option<String>,
}

const OF_THE_SERVER: &str = "select current_setting('server_version_num')::int / 10000 as major,
    coalesce(substring(version() from ' on ([a-z0-9_]+)'), '') as built_for,
    exists (select from pg_roles where rolname = 'postgres' and rolsuper and rolcanlogin) as has_superuser,
    array(select spcname from pg_tablespace where pg_tablespace_location(oid) <> '') as tablespaces,
    array(select datname from pg_database where datallowconn and not datistemplate) as databases,
    (select json_object_agg(name, setting) from pg_settings where name ~ '^max_') as settings";

/// The database's own collation, and each that a column or an index has. The names of the columns differ by version.
const OF_A_DATABASE: &str = "select pg_database_size(current_database()) as bytes, array(select extname from pg_extension) as extensions,
    array(select to_json(it) from (
        select row->>'datlocprovider' as provider, coalesce(row->>'datlocale', row->>'daticulocale', row->>'datcollate') as locale,
            row->>'datcollversion' as version
        from pg_database as d, to_json(d) as row where datname = current_database()
        union select 'c', unnest(array[datcollate, datctype]), null from pg_database where datname = current_database()
        union select row->>'collprovider', coalesce(row->>'colllocale', row->>'colliculocale', row->>'collcollate'), row->>'collversion'
        from pg_collation as c, to_json(c) as row where collprovider <> 'd'
            and c.oid in (select attcollation from pg_attribute union select unnest(indcollation::oid[]) from pg_index)
    ) as it) as collations";

/// Fails with [`Unusable`], naming all that is wrong.
pub async fn check(
    file: &BrokerFile,
    major: u32,
    order: &Order,
    outside: &Outside,
) -> anyhow::Result<()> {
    let unreadable = |error: anyhow::Error| {
        Unusable(format!(
            "cannot ask the server: {error:#}. A change to its Secret takes up to two minutes to arrive"
        ))
    };
    outside.system().await.map_err(unreadable)?;
    let server: Server = outside
        .row(
            "postgres",
            &format!(
                "{OF_THE_SERVER}, {} as has_its_own_app",
                accounts::has_its_own_app()
            ),
        )
        .await
        .map_err(unreadable)?;
    let mut faults = server.faults(major, order);
    if faults.is_empty() {
        let mut databases = Vec::new();
        for name in &server.databases {
            let found = outside.row(name, OF_A_DATABASE).await;
            databases.push(
                found
                    .context(format!(
                        "its role must be able to connect to the database {name}"
                    ))
                    .map_err(unreadable)?,
            );
        }
        faults = faults_of(&databases, file).await?;
    }
    match faults.is_empty() {
        true => Ok(()),
        false => Err(Unusable(faults.join("; ")).into()),
    }
}

impl Server {
    /// They would be lowered just after the promotion, and that by restarts.
    fn limits_above_ours(&self, order: &Order) -> String {
        let given = as_text(&order.settings);
        list(SHARED_LIMITS.iter().filter_map(|(name, ours, _)| {
            let theirs: u32 = self.settings.get(*name)?.parse().ok()?;
            (theirs > *ours && !given.contains_key(*name)).then(|| format!("{name}: {theirs}"))
        }))
    }

    fn faults(&self, major: u32, order: &Order) -> Vec<String> {
        let (limits, awaits_shared_client) = (
            self.limits_above_ours(order),
            matches!(
                order.duty,
                Duty::Import {
                    awaits_shared_client: true,
                    ..
                }
            ),
        );
        let here = std::env::consts::ARCH;
        let faults = [
            (self.major != major).then(|| format!("the server is PostgreSQL {0}, and spec.image is {major}; use an image of {0}", self.major)),
            (["x86_64", "aarch64"].contains(&&*self.built_for) && self.built_for != here)
                .then(|| format!("the server runs on {}, and this broker on {here}; choose such nodes in podTemplate.nodeSelector", self.built_for)),
            (!self.has_superuser).then(|| "the server has no superuser postgres; there, run `create role postgres superuser login`".to_owned()),
            (self.has_its_own_app && awaits_shared_client).then(|| accounts::APP_IS_TAKEN.to_owned()),
            (!limits.is_empty()).then(|| format!("the server has limits above our defaults; put {{{limits}}} in spec.config, or lower values if you want those")),
            (!self.tablespaces.is_empty()).then(|| {
                format!("the server has the tablespace {}, and a broker has one volume; move what is in it to pg_default, and drop it", list(&self.tablespaces))
            }),
        ];
        faults.into_iter().flatten().collect()
    }
}

/// Only a server of this image can say what the image has, so an empty one is made.
async fn faults_of(databases: &[Database], file: &BrokerFile) -> anyhow::Result<Vec<String>> {
    let (home, folder) = (Home::of(file), file.scratch.join("preflight"));
    let data = home.workspace();
    remove(&data)?;
    let needed: u64 = databases.iter().map(|it| it.bytes).sum();
    let room = Room::on_a_volume(&file.volume)?.left()? + bytes_in(&home.data_directory());
    let room = room.min(file.volume_bytes.unwrap_or(u64::MAX));
    if needed > room {
        return Ok(vec![format!(
            "the server has {}, and this broker's volume has room for {}; raise spec.storage.size",
            size(needed),
            size(room)
        )]);
    }

    std::fs::create_dir_all(&folder)?;
    output(
        tool("initdb")
            .args([
                "--username",
                SUPERUSER,
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync",
            ])
            .arg(&data),
    )
    .await?;
    let server = Scratch::start(&data, &folder, &[])?.until_up().await?;
    let faults = lacks(databases, &server.session().await?).await;
    server.stop().await?;
    remove(&data)?;
    faults
}

async fn lacks(databases: &[Database], here: &Session) -> anyhow::Result<Vec<String>> {
    let available = here
        .column("select name from pg_available_extensions")
        .await?;
    let extensions = databases.iter().flat_map(|it| &it.extensions);
    let missing = list(BTreeSet::from_iter(
        extensions.filter(|it| !available.contains(it)),
    ));
    let mut faults =
        Vec::from_iter((!missing.is_empty()).then(|| {
            format!("spec.image lacks the extension {missing}; use an image that has it")
        }));

    let collations = BTreeSet::from_iter(databases.iter().flat_map(|it| &it.collations));
    for (
        number,
        Collation {
            provider,
            locale,
            version,
        },
    ) in collations.into_iter().enumerate()
    {
        let provider = match provider {
            'b' => "builtin",
            'i' => "icu",
            _ => "libc",
        };
        let ask = format!(
            "create collation public.trial{number} (provider = {provider}, locale = {});
            select collversion from pg_collation where collname = 'trial{number}'",
            literal(locale)
        );
        faults.extend(match (here.row(&ask).await, version) {
            (Err(_), _) => Some(format!("spec.image lacks the {provider} locale {locale}; use an image that has it")),
            (Ok(ours), Some(theirs)) if ours.text(0) != theirs => Some(format!(
                "the {provider} locale {locale} has version {theirs} in the server and {} in spec.image, which would spoil its indexes; use an image of the server's distribution",
                ours.text(0)
            )),
            (Ok(_), _) => None,
        });
    }
    Ok(faults)
}
