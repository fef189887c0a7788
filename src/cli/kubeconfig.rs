//! Finds the cluster that a command speaks to, as kubectl would.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use kube::Config;
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;

use crate::cluster;
use crate::names::MemberName;
use crate::observability::metrics::RestClientRequests;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Target {
    /// The kubeconfig file [default: those in KUBECONFIG, or ~/.kube/config, or the pod's own
    /// service account]
    #[arg(long, env = "STRETCHPLANE_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: the current one]
    #[arg(long, env = "STRETCHPLANE_CONTEXT")]
    pub context: Option<String>,

    /// The operator's namespace
    #[arg(short, long, env = "STRETCHPLANE_NAMESPACE", default_value = "stretchplane", value_parser = namespace)]
    pub namespace: String,
}

impl Target {
    pub fn with_context(&self, context: &str) -> Self {
        Self {
            context: Some(context.to_owned()),
            ..self.clone()
        }
    }

    pub fn contexts(&self) -> anyhow::Result<Vec<String>> {
        Ok(self.read()?.as_ref().map(context_names).unwrap_or_default())
    }

    /// Makes no request, so it succeeds with the API server absent.
    pub async fn client(
        &self,
        requests: Option<RestClientRequests>,
    ) -> anyhow::Result<kube::Client> {
        let mut config = self.config().await?;
        config.default_namespace.clone_from(&self.namespace);
        cluster::client::new(config, requests).map_err(|error| {
            let cause = match &error {
                // kube's own message has the plugin's standard output, which may hold a token.
                kube::Error::Auth(AuthError::AuthExecRun { cmd, out }) => {
                    let said = String::from_utf8_lossy(&out.stderr);
                    format!("{cmd} failed with {}; {}", out.status, said.trim())
                        .trim_end_matches([';', ' '])
                        .to_owned()
                }
                _ => cluster::client::describe(&error),
            };
            anyhow!("cannot use the kubeconfig's credentials ({cause}); try them with kubectl")
        })
    }

    /// The one that kubectl would use for a manifest which names none.
    pub async fn contexts_namespace(&self) -> anyhow::Result<String> {
        Ok(self.config().await?.default_namespace)
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let Some(kubeconfig) = self.read()? else {
            return match Config::incluster() {
                Ok(config) if self.context.is_none() => Ok(config),
                _ => bail!("found no kubeconfig; pass --kubeconfig, or set KUBECONFIG"),
            };
        };
        let contexts = context_names(&kubeconfig);
        let chosen = self
            .context
            .as_ref()
            .or(kubeconfig.current_context.as_ref());
        let context = match chosen.filter(|name| !name.is_empty()) {
            None => bail!(
                "the kubeconfig has no current context, and --context is not set; {}",
                choices(&contexts)
            ),
            Some(name) if !contexts.contains(name) => bail!(no_such_context(name, &contexts)),
            Some(name) => name.clone(),
        };
        let options = KubeConfigOptions {
            context: Some(context.clone()),
            ..KubeConfigOptions::default()
        };
        Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .map_err(|error| anyhow!("cannot use the context {context:?} ({error}); mend it"))
    }

    /// Files that are only listed in `KUBECONFIG` need not exist, but at least one must.
    fn read(&self) -> anyhow::Result<Option<Kubeconfig>> {
        let listed = env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
        let files: Vec<_> = match (&self.kubeconfig, listed) {
            (Some(file), _) => vec![file.clone()],
            (None, Some(list)) => {
                let files: Vec<_> = env::split_paths(&list).filter(|f| f.exists()).collect();
                if files.is_empty() {
                    bail!("KUBECONFIG is {list:?}, but no such file exists; mend or unset it");
                }
                files
            }
            (None, None) => {
                let default = env::home_dir().map(|home| home.join(".kube/config"));
                default.into_iter().filter(|file| file.exists()).collect()
            }
        };
        let mut merged = None;
        for file in files {
            let mut next = Kubeconfig::read_from(&file).map_err(|error| {
                // The parser's later lines quote the file, which holds credentials.
                let cause = cluster::client::describe(&error);
                let cause = cause.lines().next().unwrap_or_default();
                let file = file.display();
                anyhow!("cannot read the kubeconfig {file} ({cause}); check the path and the file")
            })?;
            unwrap_lines(&mut next);
            // kubectl writes an empty one for none, and lets a later file set it.
            next.current_context.take_if(|name| name.is_empty());
            let joined = Kubeconfig::merge(merged.unwrap_or_default(), next);
            merged = Some(joined.with_context(|| format!("cannot merge {}", file.display()))?);
        }
        Ok(merged)
    }
}

/// `base64` wraps what it prints, and kubectl reads that.
fn unwrap_lines(kubeconfig: &mut Kubeconfig) {
    let joined = |text: &str| String::from_iter(text.split_whitespace());
    for cluster in kubeconfig
        .clusters
        .iter_mut()
        .flat_map(|it| &mut it.cluster)
    {
        let data = &mut cluster.certificate_authority_data;
        *data = data.as_deref().map(joined);
    }
    for user in kubeconfig
        .auth_infos
        .iter_mut()
        .flat_map(|it| &mut it.auth_info)
    {
        let (certificate, key) = (&mut user.client_certificate_data, &mut user.client_key_data);
        *certificate = certificate.as_deref().map(joined);
        *key = key.as_ref().map(|key| joined(key.expose_secret()).into());
    }
}

pub fn no_such_context(name: &str, known: &[String]) -> String {
    format!("the kubeconfig has no context {name:?}; {}", choices(known))
}

fn choices(known: &[String]) -> String {
    match known {
        [] => "it has none, so check that it is a kubeconfig".to_owned(),
        names => format!("choose one of {}", names.join(", ")),
    }
}

fn context_names(kubeconfig: &Kubeconfig) -> Vec<String> {
    let contexts = kubeconfig.contexts.iter();
    contexts.map(|context| context.name.clone()).collect()
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    // Both are DNS labels.
    match text.trim().parse::<MemberName>() {
        Ok(name) => Ok(name.to_string()),
        Err(_) => Err("a namespace has 1 to 63 lower-case letters, digits and '-'"),
    }
}
