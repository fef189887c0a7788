//! Clients that move money between accounts, and append each transfer to a log in the same transaction.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rand::Rng;
use rand::rngs::StdRng;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::lab::Result;
use crate::lab::full::Application;

const ACCOUNTS: usize = 8;

/// A transfer that was acknowledged.
#[derive(Clone)]
pub struct Receipt {
    id: i64,
    /// Its place in the log, from 1.
    place: usize,
    sent: Instant,
    acknowledged: Instant,
}

pub async fn open(app: &Application) -> Result {
    let tables = format!(
        "create table head as select 0 as place;
        create table accounts as select id, 0::bigint as balance from generate_series(0, {ACCOUNTS} - 1) as id;
        create table log (place int primary key, id bigint, payer int, payee int, amount int)"
    );
    app.query(&tables).await.map(drop)
}

pub async fn transfer(
    app: &Application,
    mut dice: StdRng,
    stop: &CancellationToken,
) -> Result<Vec<Receipt>> {
    let (mut receipts, mut spare) = (Vec::new(), None);
    while !stop.is_cancelled() {
        let (id, amount) = (dice.random_range(0..i64::MAX), dice.random_range(1..100));
        let [payer, payee] = [(); 2].map(|()| dice.random_range(0..ACCOUNTS));
        // The lock on `head` comes first, so there is no deadlock.
        let transaction = format!(
            "begin; update head set place = place + 1;
            update accounts set balance = balance - {amount} where id = {payer};
            update accounts set balance = balance + {amount} where id = {payee};
            insert into log select place, {id}, {payer}, {payee}, {amount} from head returning place; commit"
        );
        let (sent, session) = (Instant::now(), spare.take());
        let attempt = timeout(Duration::from_secs(3), async {
            let session = match session {
                Some(session) => session,
                None => app.connect().await?,
            };
            anyhow::Ok((session.query(&transaction).await?, session))
        });
        if let Ok(Ok((rows, session))) = attempt.await {
            receipts.push(Receipt {
                id,
                place: rows.concat().parse()?,
                sent,
                acknowledged: Instant::now(),
            });
            spare = Some(session);
        }
        sleep(Duration::from_millis(30)).await;
    }
    ensure!(!receipts.is_empty(), "a client had no commit acknowledged");
    Ok(receipts)
}

#[derive(Clone, PartialEq)]
pub struct Books {
    log: Vec<[i64; 5]>,
    balances: Vec<i64>,
}

impl Books {
    pub async fn read(app: &Application) -> Result<Self> {
        let both = "begin isolation level repeatable read; select balance from accounts order by id; table log order by place; commit";
        let rows = app.query(both).await?;
        let (balances, log) = rows
            .split_at_checked(ACCOUNTS)
            .context("accounts are missing")?;
        let entry = |row: &String| {
            let values: Vec<i64> = row.split('|').map(str::parse).collect::<Result<_, _>>()?;
            values.try_into().ok().context("a row has five values")
        };
        Ok(Self {
            log: log.iter().map(entry).collect::<Result<_>>()?,
            balances: balances
                .iter()
                .map(|it| it.parse())
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn check(&self, receipts: &[Receipt]) -> Result {
        let mut balances = [0; ACCOUNTS];
        for (&[place, _, payer, payee, amount], expected) in self.log.iter().zip(1..) {
            ensure!(place == expected, "the log lacks place {expected}");
            balances[usize::try_from(payer)?] -= amount;
            balances[usize::try_from(payee)?] += amount;
        }
        ensure!(
            self.balances == balances,
            "the balances do not follow from the log"
        );

        let mut receipts = receipts.to_vec();
        receipts.sort_by_key(|it| it.place);
        let mut last_sent = None;
        for Receipt {
            id,
            place,
            sent,
            acknowledged,
        } in receipts
        {
            ensure!(
                self.log.get(place - 1).is_some_and(|it| it[1] == id),
                "the commit that was acknowledged at place {place} is lost"
            );
            ensure!(
                last_sent <= Some(acknowledged),
                "place {place} was acknowledged before an earlier one was sent"
            );
            last_sent = last_sent.max(Some(sent));
        }
        Ok(())
    }

    pub fn check_that_it_can_fail(&self, receipts: &[Receipt]) -> Result {
        let (mut other_history, mut half_a_transfer, mut out_of_order) =
            (self.clone(), self.clone(), receipts.to_vec());
        other_history.log[receipts[0].place - 1][1] ^= 1;
        half_a_transfer.balances[0] += 1;
        out_of_order[0].sent = Instant::now();
        let verdicts = [
            other_history.check(receipts),
            half_a_transfer.check(receipts),
            self.check(&out_of_order),
        ];
        ensure!(
            verdicts.iter().all(Result::is_err),
            "a spoiled history passes"
        );
        Ok(())
    }
}
