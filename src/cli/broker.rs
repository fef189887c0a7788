//! `stretchplane broker`: restarts or replaces one broker, as a step like any other.

use super::kubeconfig::Target;
use super::{confirm, request, say, values};
use crate::api::{BrokerName, Command};
use crate::operator::Whereabouts;

const RESTART_EXAMPLES: &str = "\
Examples:
  stretchplane broker restart orders-west-0 --context prod-east
  stretchplane broker restart data/orders-west-0    # if several namespaces have that name";

/// Restart or replace one broker, when its engine can spare it
#[derive(clap::Subcommand)]
pub enum Args {
    /// Give a broker a new pod. It keeps its identity and its data
    #[command(after_help = RESTART_EXAMPLES)]
    Restart(Named),
    /// Give a broker a new identity, and have it copy its data afresh from the others
    #[command(
        after_help = "Example:\n  stretchplane broker replace orders-west-0 --context prod-east"
    )]
    Replace {
        /// Say what it does, but do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        named: Named,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The broker's pod, in any member. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]POD", value_parser = broker_name)]
    broker: BrokerName,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let (Args::Restart(named) | Args::Replace { named, .. }) = &args;
    let client = named.target.client(None).await?;
    let mut broker = named.broker.clone();
    let command = match args {
        Args::Restart(_) => Command::RestartBroker { broker },
        Args::Replace { yes, .. } => {
            let preview = Command::PreviewReplacement {
                broker: broker.clone(),
            };
            let found: Whereabouts = request::look_up(&client, &preview).await?;
            say(consequences(&broker.pod, &found))?;
            if !yes {
                confirm(&broker.pod, "the pod's name").await?;
            }
            broker.namespace = Some(found.stretch_cluster.namespace.to_string());
            Command::ReplaceBroker { broker }
        }
    };
    say(request::ask(&client, &command).await?.message)?;
    say("Follow it with `stretchplane status --watch`.")
}

fn consequences(pod: &str, found: &Whereabouts) -> String {
    format!(
        "{pod} is a broker of {}, in {}. Replacing it:\n  \
         - takes its identity out of the engine, which cannot be undone;\n  \
         - starts it with an empty directory, to copy everything from the other brokers;\n  \
         - leaves its old data on its volume, which needs room for both.\n\
         Until it has caught up, the data has one copy fewer.\n",
        found.stretch_cluster, found.member
    )
}

/// Also takes what `kubectl get pods -o name` prints.
fn broker_name(text: &str) -> Result<BrokerName, &'static str> {
    let (namespace, pod) = values::namespaced(text, &["pod", "pods"])
        .ok_or("write POD or NAMESPACE/POD, such as data/orders-west-0")?;
    Ok(BrokerName { namespace, pod })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_named_with_or_without_its_namespace() {
        for (text, expected) in [
            ("orders-a-0", Some("orders-a-0")),
            (" pod/Orders-a-0\n", Some("orders-a-0")),
            ("data/orders-a-0", Some("data/orders-a-0")),
            ("pod/pod/orders-a-0", Some("pod/orders-a-0")),
            ("", None),
            ("data/", None),
            ("/orders-a-0", None),
            ("east/data/orders-a-0", None),
        ] {
            let name = broker_name(text).ok().map(|name| name.to_string());
            assert_eq!(name.as_deref(), expected, "{text:?}");
        }
    }
}
