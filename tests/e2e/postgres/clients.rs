//! Roles, grants and rotations.

use anyhow::ensure;
use serde_json::json;

use super::{WHOLE, founded, run};
use crate::lab::full::Session;
use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually};

pub fn tests() -> Vec<Test> {
    lab::tests![have_what_they_are_granted_and_their_sessions_end_when_they_are_shut_out]
}

async fn ends(session: &Session) -> Result {
    eventually("a session to end", PATIENCE, async || {
        ensure!(session.query("select 1").await.is_err());
        Ok(())
    })
    .await
}

fn is_refused<T>(result: Result<T>, words: &str) -> Result {
    let said = result.err().map(|it| it.to_string());
    ensure!(
        said.as_ref().is_some_and(|it| it.contains(words)),
        "{said:?}, and not {words:?}"
    );
    Ok(())
}

async fn have_what_they_are_granted_and_their_sessions_end_when_they_are_shut_out(
    lab: Lab,
) -> Result {
    let world = lab.world().await?;
    let east = &world["east"];
    let client =
        |name, access| json!({"name": name, "grants": [{"database": "billing", "access": access}]});
    let all = json!([client("billing", "Owner"), client("reports", "Read"), client("batch-jobs", "ReadWrite"), {"name": "admin", "admin": true}]);
    let mut orders = founded(&world, |spec| spec["clients"] = all).await?;
    let containers = orders.containers().await?;
    let (billing, reports) = (
        orders.application(east, Some("billing")).await?,
        orders.application(east, Some("reports")).await?,
    );
    let (batch, admin) = (
        orders.application(east, Some("batch-jobs")).await?,
        orders.application(east, Some("admin")).await?,
    );

    billing
        .query("create schema books; create table books.invoices (id serial, total int)")
        .await?;
    batch
        .query("insert into books.invoices (total) values (7)")
        .await?;
    assert_eq!(
        reports.query("select total from books.invoices").await?,
        ["7"]
    );
    is_refused(
        reports.query("delete from books.invoices").await,
        "permission denied",
    )?;
    is_refused(
        batch.query("drop table books.invoices").await,
        "must be owner",
    )?;
    let mut admin_of_billing = admin.clone();
    (admin_of_billing.secret).insert("database".to_owned(), "billing".to_owned());
    admin_of_billing
        .query("create schema old; create table old.notes (id serial)")
        .await?;
    billing
        .query("insert into old.notes default values")
        .await?;
    let mut stranger = orders.application(east, None).await?;
    stranger
        .secret
        .insert("database".to_owned(), "billing".to_owned());
    is_refused(stranger.connect().await, "permission denied for database")?;

    let mut on_a_standby = reports.clone();
    on_a_standby.address = orders.service_address(east, "orders-replicas").await?;
    let (old, bystander) = (
        [reports.session().await?, on_a_standby.session().await?],
        batch.session().await?,
    );
    let migration = billing.session().await?;
    migration
        .query("begin; alter table books.invoices add column due date")
        .await?;
    run(&orders, east, "rotate NAME --client reports").await?;
    migration.query("commit").await?;
    for session in &old {
        ends(session).await?;
    }
    is_refused(reports.connect().await, "password authentication failed")?;
    // Each member writes its Secret a moment after the command has returned.
    let with_new_password = async |client| {
        eventually("the new password to work", PATIENCE, async || {
            let application = orders.application(east, Some(client)).await?;
            application.connect().await.map(|_| application)
        })
        .await
    };
    let reports = with_new_password("reports").await?;
    bystander.query("select 1").await?;

    // What is there before a client's grant is covered too.
    billing.query(r#"revoke all on schema books from "billing:read"; revoke all on books.invoices, books.invoices_id_seq from "billing:read""#).await?;
    run(&orders, east, "rotate NAME --client batch-jobs").await?;
    let batch = with_new_password("batch-jobs").await?;
    reports
        .query("select from books.invoices, books.invoices_id_seq")
        .await?;

    // The owner goes, and another takes what it had.
    let gone = billing.session().await?;
    orders.spec["clients"] =
        json!([client("batch-jobs", "Owner"), {"name": "admin", "admin": true}]);
    orders.apply(east).await?;
    orders.reaches(east, WHOLE).await?;
    ends(&gone).await?;
    is_refused(billing.connect().await, "password authentication failed")?;
    batch
        .query("alter table books.invoices add column note text")
        .await?;
    assert_eq!(orders.containers().await?, containers);

    admin.query("alter role \"batch-jobs\" superuser").await?;
    eventually("the role to be put back", PATIENCE * 2, async || {
        ensure!(
            admin
                .query("select rolsuper from pg_roles where rolname = 'batch-jobs'")
                .await?
                == ["f"]
        );
        Ok(())
    })
    .await?;

    // An admin that has taken every connection can still be shut out.
    let mut hoard = Vec::new();
    let refusal = loop {
        match admin.connect().await {
            Ok(session) => hoard.push(session),
            refusal => break refusal,
        }
    };
    is_refused(refusal, "too many clients")?;
    run(&orders, east, "rotate NAME --client admin").await?;
    ends(&hoard[0]).await
}
