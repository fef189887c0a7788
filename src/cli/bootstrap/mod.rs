//! `stretchplane bootstrap`: issues the members' certificates, and prepares their Helm releases.
//!
//! It never overwrites a CA, on disk or in a cluster, and it looks at every cluster before it
//! writes anything.

mod directory;
mod secret;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;

use self::directory::Directory;
use self::secret::TlsSecret;
use super::kubeconfig::Target;
use super::{WrongUsage, say, values};
use crate::names::{InvalidMemberName, MemberName};
use crate::pki;
use crate::text::decode;
use crate::transport::Peer;

const EXAMPLES: &str = "\
Examples:
  Certificates and values for three clusters, with the Secrets installed:
    stretchplane bootstrap --output-dir pki \\
      --member east=prod-east --member west=prod-west --member north=prod-north \\
      --peer east=east.example.com --peer west=west.example.com --peer north=north.example.com

  Renew one member's certificate, from the same CA:
    stretchplane bootstrap --output-dir pki --member east=prod-east";

/// Issue the members' certificates, and print the commands that install the operator
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("context", |context| context.hide(true)))]
pub struct Args {
    /// A member to add or renew. With a kubeconfig context, its Secret is installed there too
    #[arg(long = "member", required = true, value_name = "NAME[=CONTEXT]", value_parser = member)]
    members: Vec<Member>,

    /// Where the others reach each member, for the values files. List the whole group
    #[arg(long = "peer", value_name = "NAME=HOST[:PORT]", value_parser = values::peers)]
    peers: Vec<values::Peers>,

    /// Holds the CA, and a directory for each member. Keep it safe, and use it again to renew
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,

    /// How long the members' certificates last
    #[arg(long, default_value = "365d", value_name = "DURATION", value_parser = lifetime)]
    lifetime: Duration,

    /// The chart, as the printed commands should name it
    #[arg(long, default_value = "./chart")]
    chart: String,

    /// The operator's image, for the printed commands [default: the chart's]
    #[arg(long, value_name = "REPOSITORY[:TAG]")]
    image: Option<String>,

    /// A file of chart values for every member, for the printed commands
    #[arg(long = "values", value_name = "FILE")]
    shared_values: Vec<PathBuf>,

    #[command(flatten)]
    target: Target,
}

#[derive(Clone)]
struct Member {
    name: MemberName,
    context: Option<String>,
}

fn member(text: &str) -> Result<Member, InvalidMemberName> {
    let mut parts = text.splitn(2, '=');
    Ok(Member {
        name: values::member(parts.next().unwrap_or_default())?,
        context: parts.next().map(|context| context.trim().to_owned()),
    })
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = values::duration(text)?;
    if lifetime > directory::CA_LIFETIME {
        return Err("a certificate lasts ten years at most, as the CA does".to_owned());
    }
    Ok(lifetime)
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    check_members(&args)?;
    args.shared_values.iter().try_for_each(|file| {
        check_values(file).with_context(|| format!("cannot use --values {}", file.display()))
    })?;
    let names = args.members.iter().map(|member| &member.name);
    let peers = values::peer_list(args.peers.clone(), names.clone())?;
    let directory = Directory::new(&args.output_dir);
    let existing = directory.open_authority()?;

    let mut secrets = Vec::new();
    for member in &args.members {
        secrets.push(match &member.context {
            Some(context) => {
                let target = args.target.with_context(context);
                let secret = TlsSecret::inspect(&target, &member.name, existing.as_ref()).await;
                Some(secret.with_context(|| format!("in the context {context:?}"))?)
            }
            None => None,
        });
    }

    let earlier = directory.members();
    let verb = if existing.is_some() { "Kept" } else { "Made" };
    let authority = existing.map_or_else(|| directory.create_authority(), Ok)?;
    say(format!("{verb} the CA in {}", args.output_dir.display()))?;
    let group = BTreeSet::from_iter(earlier.iter().chain(names.clone()).cloned());
    let mut left_blanks = false;
    for (Member { name, context }, secret) in args.members.iter().zip(secrets) {
        let now = Timestamp::now();
        let issued = authority.issue(&pki::member_leaf(name, args.lifetime), now)?;
        directory.write_certificate(name, &authority, &issued)?;
        // Addresses that were filled in by hand outlive a renewal.
        if !peers.is_empty() || !directory.values_path(name).exists() {
            directory.write_values(name, &values_file(name, &peers, &group))?;
            left_blanks |= peers.is_empty() && group.len() > 1;
        }
        let until = (now + args.lifetime).strftime("%F");
        say(format!("Issued {name}'s certificate, valid until {until}"))?;
        if let (Some(secret), Some(context)) = (secret, context) {
            let installed = secret.install(&authority, &issued).await;
            installed.with_context(|| format!("in the context {context:?}"))?;
            say(format!(
                "Installed the Secret {} in {context}",
                secret::NAME
            ))?;
        }
    }

    if left_blanks {
        say("\nEach values.yaml needs every member's address: fill them in, or pass --peer.")?;
    }
    if names.clone().any(|name| earlier.contains(name)) {
        say("\nAn operator that runs takes a new certificate from its Secret with no restart.")?;
    }
    say("\nTo install the operator:")?;
    let mut commands = args
        .members
        .iter()
        .flat_map(|m| commands(&args, &directory, m));
    commands.try_for_each(|command| say(format!("  {command}")))
}

fn check_members(args: &Args) -> Result<(), WrongUsage> {
    if args.target.context.is_some() {
        let cause = "--context does not say which member it is for; write --member NAME=CONTEXT";
        return Err(WrongUsage(cause.to_owned()));
    }
    let (mut names, mut contexts) = (BTreeSet::new(), BTreeSet::new());
    for Member { name, context } in &args.members {
        let cause = match context.as_deref() {
            _ if !names.insert(name) => format!("--member names {name} twice; give each once"),
            Some("") => format!("--member {name}= has no context; give one, or drop the '='"),
            Some(context) if !contexts.insert(context) => {
                format!("two members have the context {context:?}; each is a cluster of its own")
            }
            _ => continue,
        };
        return Err(WrongUsage(cause));
    }
    Ok(())
}

/// Names are quoted, since YAML would read `1` or `no` as something else.
fn check_values(file: &Path) -> anyhow::Result<()> {
    let values: serde_json::Value = serde_saphyr::from_str(&decode(&std::fs::read(file)?))?;
    anyhow::ensure!(
        values.is_object() || values.is_null(),
        "it must be a map of the chart's values, such as `service: {{type: LoadBalancer}}`"
    );
    Ok(())
}

fn values_file(member: &MemberName, peers: &[Peer], group: &BTreeSet<MemberName>) -> String {
    let mut file = format!(
        "# `stretchplane bootstrap --peer ...` rewrites this file. Keep other values in another.\n\
         member: \"{member}\"\n"
    );
    let entries: Vec<_> = match peers {
        [] if group.len() == 1 => return file,
        [] => (group
            .iter()
            .map(|name| (name, "\"\" # HOST:PORT".to_owned())))
        .collect(),
        _ => (peers
            .iter()
            .map(|peer| (&peer.name, format!("\"{}\"", peer.address))))
        .collect(),
    };
    file.push_str("peers:\n");
    for (name, address) in entries {
        let _ = writeln!(file, "  - name: \"{name}\"\n    address: {address}");
    }
    file
}

fn commands(args: &Args, directory: &Directory, member: &Member) -> Vec<String> {
    let path = |path: &Path| quote(&path.to_string_lossy());
    let namespace = &args.target.namespace;
    let kubeconfig = args.target.kubeconfig.as_deref();
    let kubeconfig = kubeconfig.map_or(String::new(), |f| format!(" --kubeconfig {}", path(f)));
    let image = args.image.as_deref().map(image_values);
    let image = image.map_or(String::new(), |values| {
        format!(" --set-string {}", quote(&values))
    });
    // The member's own come last, and so win.
    let own_values = directory.values_path(&member.name);
    let values = args.shared_values.iter().chain([&own_values]);
    let values = String::from_iter(values.map(|file| format!(" --values {}", path(file))));
    let helm = |context: &str| {
        format!(
            "helm install stretchplane {}{kubeconfig}{context} --namespace {namespace}{values}{image}",
            quote(&args.chart),
        )
    };
    if let Some(context) = &member.context {
        return vec![helm(&format!(" --kube-context {}", quote(context)))];
    }
    let files = secret::KEYS.map(|key| path(&directory.member_path(&member.name).join(key)));
    vec![
        format!("# With {}'s cluster as the current context:", member.name),
        format!("kubectl{kubeconfig} create namespace {namespace}"),
        format!(
            "kubectl{kubeconfig} --namespace {namespace} create secret generic {} \
             --type kubernetes.io/tls --from-file {}",
            secret::NAME,
            files.join(" --from-file ")
        ),
        helm(""),
    ]
}

fn image_values(image: &str) -> String {
    // A colon before the last slash is that of the registry's port.
    let tagged = image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    match (image.split_once('@'), tagged) {
        (Some((name, digest)), _) => format!("{},image.digest={digest}", image_values(name)),
        (None, Some((name, tag))) => format!("image.repository={name},image.tag={tag}"),
        (None, None) => format!("image.repository={image}"),
    }
}

/// Quotes a word for a POSIX shell, if it needs that.
fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@=,".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
